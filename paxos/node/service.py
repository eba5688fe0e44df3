"""A node as a Twisted service, on the real clock, disk and network. See docs/embedding.md."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from random import Random
from typing import Any

from attrs import evolve
from twisted.application.service import Service
from twisted.internet.defer import Deferred, succeed
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos.documents.store import DocumentStore
from paxos.errors import StartError, Unavailable
from paxos.formats.address import parse_address
from paxos.formats.versions import VersionError
from paxos.machine.base import StateMachine
from paxos.net.clock import SteadyClock
from paxos.net.reactor import check_event_loop
from paxos.net.tcp import TcpNetwork
from paxos.net.worker import ThreadWorker
from paxos.node.allowance import measure
from paxos.node.certificates import CertificateWatch
from paxos.node.config import Config, configure
from paxos.node.node import Node
from paxos.storage.disk import Damage
from paxos.storage.folder import Folder, FolderError
from paxos.tls import Credentials, TLSError

log = Logger()

HAND_OVER_S = 3.0


class NodeService(Service):
    """Runs a node, starts it afresh after damage, and lends out a client in this process."""

    def __init__(
        self,
        machine: StateMachine | None = None,
        *,
        data_dir: str | os.PathLike[str],
        timeout: float = 5.0,
        **options: Any,
    ) -> None:
        """The options are those of `twistd paxos`. Raises StartError if one is wrong."""
        self.config = configure(**options)
        self.machine = DocumentStore() if machine is None else machine
        self.node: Node | None = None
        # Called if the node has to stop by itself, on a full disk for instance.
        self.on_failure: Callable[[Exception], object] = lambda error: None
        self.on_open: Callable[[Folder], object] = lambda folder: None
        # twistd may change directory before it starts us.
        self._data_dir = os.path.abspath(data_dir)
        tls_dir = self.config.tls_dir
        self._credentials = None if tls_dir is None else Credentials(tls_dir)
        self._timeout = timeout
        self._serve_http = None
        if self.config.http or self.config.probes:
            # Only where it is needed, since it is large; and now, before --uid drops our rights.
            from paxos.node.http import serve_http

            self._serve_http = serve_http
        self._serve_etcd = _load_etcd(self.machine) if self.config.etcd else None
        self._client: Any = None
        self._awaiting: list[Deferred[Any]] = []
        self._run: _Run | None = None
        self._held = ExitStack()
        self._closed: Deferred[Any] = succeed(None)

    def execute(self, command: Any) -> Deferred[Any]:
        """Put a command through the log, once. Fires with what the machine's `apply` returned."""
        return self._with_client(lambda client: client.execute(command))

    def query(self, query: Any = None, consistency: str = "current") -> Deferred[Any]:
        """Fires with what the machine's `query` returned."""
        return self._with_client(lambda client: client.query(query, consistency=consistency))

    def client(self) -> Deferred[Any]:
        """Fires with a `TwistedClient` that needs no socket, once the node is in a cluster."""
        if self.running and not self._reactor.running:
            check_event_loop()
        if self._client is not None:
            return succeed(self._client)
        waiter: Deferred[Any] = Deferred(self._awaiting.remove)
        self._awaiting.append(waiter)
        if not self.running:
            self._disappoint(waiter, "is not running")
        return waiter

    def startService(self) -> None:
        """Raises StartError."""
        check_event_loop(threads=bool(self.config.http))
        from twisted.internet import reactor

        self._reactor: Any = reactor
        allowance = measure(*map(bool, (self.config.http, self.config.probes, self.config.etcd)))
        self.config = evolve(self.config, allowance=allowance)
        for shortage in allowance.shortages:
            log.warn("{shortage}", shortage=shortage)
        try:
            if self._credentials is not None:
                self._credentials.check_node(parse_address(self.config.address).host)
            self.folder = Folder.open(self._data_dir)
        except (FolderError, TLSError) as error:
            raise StartError(str(error)) from None
        self._held.callback(self.folder.close)
        self.running = True
        try:
            self.on_open(self.folder)
            self._new_node().start()
        except Damage as damage:
            self._fail(damage)
        except Exception as error:
            self._close()
            if isinstance(error, FolderError | VersionError | OSError):
                raise StartError(str(error)) from None
            raise
        else:
            address = self.config.listen or self.config.address
            log.info("Process {pid} is listening on {address}", pid=os.getpid(), address=address)

    def stopService(self) -> Deferred[Any]:
        """Hand over, then stop."""
        handed_over: Deferred[Any] = Deferred()

        def finish() -> None:
            if not handed_over.called:
                handed_over.callback(None)

        if self.node is None or self._run is None:
            finish()
        else:
            # From the reactor, since the node must not be closed under its own feet.
            self._run.on_stop.append(lambda: self._reactor.callFromThread(finish))
            self._run.clock.call_later(HAND_OVER_S * self.config.time_scale, self._stop_run)
            self.node.hand_over(self._stop_run)
        self.running = False
        return handed_over.addCallback(lambda _: self._close())

    def _with_client(self, call: Callable[[Any], Any]) -> Deferred[Any]:
        waiter = self.client()
        if not waiter.called:
            self._reactor.callLater(
                self._timeout, self._disappoint, waiter, "is still waiting for its peers"
            )
        return waiter.addCallback(call)

    def _disappoint(self, waiter: Deferred[Any], reason: str) -> None:
        if waiter in self._awaiting:
            self._awaiting.remove(waiter)
            waiter.errback(Unavailable(f"node {self.config.name} {reason}"))

    def _begin_run(self) -> "_Run":
        self._run = _Run(self._reactor, self._credentials, self.config, self._fail)
        return self._run

    def _new_node(self) -> Node:
        config, run = self.config, self._begin_run()
        self.node = node = Node(
            config,
            self.folder,
            self.machine,
            run.clock,
            run.network,
            run.worker,
            Random(),
            run.fail,
        )
        run.on_stop.append(node.stop)
        node.on_ready.append(lambda: self._ready(node))
        if self._serve_http:
            run.on_stop += self._serve_http(node, run.network, run.certificates)
        if self._serve_etcd:
            worker = run.worker("etcd")
            run.on_stop.append(
                self._serve_etcd(node, config.etcd, run.network, worker, run.certificates)
            )
        return node

    def _ready(self, node: Node) -> None:
        if node.server is not None:
            self._client = node.server.client(timeout=self._timeout)
            while self._awaiting and self._client is not None:
                self._awaiting.pop(0).callback(self._client)

    def _stop_run(self) -> None:
        self._client = self.node = None
        if self._run is not None:
            self._run.stop()

    def _end_run(self) -> Deferred[Any]:
        self._stop_run()
        run, self._run = self._run, None
        return succeed(None) if run is None else run.close()

    def _close(self) -> Deferred[Any]:
        self.running = False
        if self._run is not None:
            self._closed = self._end_run()
        self._held.close()
        for waiter in list(self._awaiting):
            self._disappoint(waiter, "has stopped")
        return self._closed

    def _fail(self, error: Exception) -> None:
        """Fall silent at once. The rest waits until the code that failed has unwound."""
        node = self.node
        self._stop_run()
        if isinstance(error, Damage) and node is not None:
            log.error("The data folder is damaged, so this node will not use it: {why}", why=error)
            self._reactor.callFromThread(self._recover, node, error)
        else:
            self._reactor.callFromThread(self._give_up, error)

    def _give_up(self, error: Exception) -> None:
        self._close()
        if isinstance(error, StartError | FolderError | VersionError | OSError):
            log.critical("The node has stopped: {why}", why=error)
        else:
            log.failure("The node has stopped on an unexpected error", Failure(error))
        self.on_failure(error)

    def _recover(self, node: Node, damage: Damage) -> None:
        self._begin_again(lambda: self._new_node().recover(node.casualty(damage), self._rejoin))

    def _rejoin(self, seeds: list[str]) -> None:
        def start() -> None:
            aside = self.folder.set_aside()
            log.warn("Set the damaged files aside in {aside}; rejoining as new", aside=aside)
            self._new_node().start(seeds)

        self._begin_again(start)

    def _begin_again(self, start: Callable[[], object]) -> None:
        """Once the last run has let go of the folder and the ports."""

        def closed(_: object) -> None:
            try:
                if self.running:
                    start()
            except Exception as error:
                self._fail(error)

        self._closed = self._end_run().addCallback(closed)


def _load_etcd(machine: StateMachine) -> Callable[..., Callable[[], object]]:
    if not isinstance(machine, DocumentStore):
        raise StartError("--etcd serves documents, so it cannot be used with --machine")
    try:
        from paxos.node.etcd import serve_etcd
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("google", "ngh2"):
            raise
        raise StartError(
            "--etcd needs ngh2 and protobuf: install this package with its extra `etcd`, "
            "as in `pip install '.[etcd]'`"
        ) from None
    return serve_etcd


class _Run:
    """The clock, threads and sockets of one node's life, which all end together."""

    def __init__(
        self,
        reactor: Any,
        credentials: Credentials | None,
        config: Config,
        fail: Callable[[Exception], object],
    ) -> None:
        self._reactor = reactor
        self._fail = fail
        self._stopped = False
        self._workers: list[ThreadWorker] = []
        self.clock = SteadyClock(reactor, self.fail)
        self.network = TcpNetwork(reactor, credentials, config.time_scale, config.allowance.accepts)
        self.certificates = CertificateWatch(credentials, self.clock) if credentials else None
        self.on_stop: list[Callable[[], object]] = []

    def worker(self, name: str) -> ThreadWorker:
        self._workers.append(ThreadWorker(name, self._reactor, self.fail))
        return self._workers[-1]

    def fail(self, error: Exception) -> None:
        if not self._stopped:  # only the first failure is the cause
            self._fail(error)

    def stop(self) -> None:
        self._stopped = True
        self.clock.stop()
        for worker in self._workers:
            worker.stop()
        while self.on_stop:
            self.on_stop.pop()()

    def close(self) -> Deferred[Any]:
        """Returns when no thread is using the folder, and fires when the ports are free."""
        for worker in self._workers:
            worker.join()
        return self.network.close()
