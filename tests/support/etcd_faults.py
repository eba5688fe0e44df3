"""The fault run's clients of etcd's API. Each stays with one node, whatever happens to it."""

import contextlib
import itertools
import math
import queue
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from paxos import Conflict, NotFound, OutcomeUnknown, Unavailable
from support.etcd_client import Etcd, EtcdError, prefixed, put
from support.waiting import wait_until

PAUSE_S = 0.05
OUTAGES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
NEVER_SENT = ("paxos: try another node", "failed to connect to all addresses")


class EtcdClients:
    def __init__(self, addresses):
        self.clients = [_Client(address, self) for address in addresses]
        self.totals = Counter()
        self.newest = 0  # The highest revision that any reply has named.
        self._lock = threading.Lock()

    def note(self, what, revision=0, count=1):
        with self._lock:
            self.totals[f"etcd_{what}"] += count
            self.newest = max(self.newest, revision)

    @contextlib.contextmanager
    def watching(self, prefix, db):
        """Each node is watched throughout. What it told is then held against `db`'s own watch."""
        if not self.clients:
            yield
            return
        first, stopping = db.save("watches/from", 0), threading.Event()
        with contextlib.ExitStack() as stack:
            for client in self.clients:
                client.etcd = stack.enter_context(Etcd(client.address, timeout=1.0))
            watchers = [_Watcher(client.etcd, self, prefix, first) for client in self.clients]
            pool = stack.enter_context(ThreadPoolExecutor(len(watchers)))
            runs = [pool.submit(watcher.run, stopping) for watcher in watchers]
            try:
                yield
                last = db.save("watches/to", 0)
                wait_until(
                    lambda: (
                        any(run.done() for run in runs)
                        or all(watcher.through >= last for watcher in watchers)
                    ),
                    "progress on every watch",
                )
            finally:
                stopping.set()
        for run in runs:
            run.result()
        changes = [(d.revision, d.key, d.value) for d in db.watch(prefix, after=first, timeout=0)]
        for watcher in watchers:  # A write whose outcome is unknown may come later still.
            judge_watch(watcher.heard, [each for each in changes if each[0] <= watcher.through])


def judge_watch(heard, changes):
    """`heard` has the events, each beginning with its revision, and the revisions of progress."""
    events = [each for each in heard if type(each) is tuple]
    for at, (got, wanted) in enumerate(itertools.zip_longest(events, changes)):
        assert got == wanted, f"the events differ at number {at}: {got}, not {wanted}"
    revisions, count = [0, *(change[0] for change in changes), math.inf], 0
    for each in heard:
        if type(each) is tuple:
            count += 1
        else:
            last, following = revisions[count : count + 2]
            assert last <= each < following, f"progress {each} between {last} and {following}"


class _Client:
    """Has the `read` and `save` of a native client, and checks each header's revision."""

    def __init__(self, address, run):
        self.address, self._run = address, run
        self.etcd = None  # Until a round begins.

    def _call(self, name, **request):
        newest = self._run.newest
        try:
            reply = self.etcd.call(name, **request)
        except EtcdError as error:
            assert error.code in OUTAGES, error
            certain = name == "Range" or error.text.startswith(NEVER_SENT)
            raise (Unavailable if certain else OutcomeUnknown)(error.text) from None
        assert reply.header.revision >= newest, f"{name} went back from {newest}: {reply}"
        self._run.note("reads" if name == "Range" else "saves", reply.header.revision)
        return reply

    def read(self, key, consistency):
        for kv in self._call("Range", key=key.encode()).kvs:
            return key, kv.value.decode(), kv.mod_revision
        raise NotFound

    def save(self, key, value, if_revision):
        key, value = key.encode(), value.encode()
        if if_revision is None:
            self._call("Put", key=key, value=value)
            return
        compare = {"key": key, "target": "MOD", "mod_revision": if_revision}
        read = {"request_range": {"key": key}}
        reply = self._call("Txn", compare=[compare], success=[put(key, value)], failure=[read])
        if not reply.succeeded:
            assert all(
                kv.mod_revision != if_revision for kv in reply.responses[0].response_range.kvs
            )
            raise Conflict


class _Watcher:
    """Resumes as etcd's own client does: after the last revision that it was told of."""

    def __init__(self, etcd, run, prefix, after):
        self._etcd, self._run, self._span = etcd, run, prefixed(prefix.encode())
        self.heard, self.through = [], after

    def run(self, stopping):
        while not stopping.wait(PAUSE_S):
            stream = self._etcd.stream("Watch")
            try:
                self._follow(stream, stopping)
            except EtcdError as error:
                assert error.code in OUTAGES, error
                self._run.note("resumes")
            finally:
                stream.close()

    def _follow(self, stream, stopping):
        stream.send(create_request={"start_revision": self.through + 1, **self._span})
        owed = None  # The least that the progress which is on its way may report.
        while not stopping.is_set():
            try:
                reply = stream.receive(PAUSE_S)
            except queue.Empty:
                reply = None
            if reply and reply.watch_id == -1:
                assert reply.header.revision >= owed, f"stale progress, below {owed}: {reply}"
                self.through, owed = reply.header.revision, None
                self.heard.append(self.through)
                self._run.note("progress")
                continue
            if reply:
                assert not reply.canceled, reply
                for kv in (event.kv for event in reply.events):
                    self.heard.append((kv.mod_revision, kv.key.decode(), kv.value.decode()))
                    self.through = kv.mod_revision
                self._run.note("events", count=len(reply.events))
            if owed is None:
                owed = self._run.newest
                stream.send(progress_request={})
