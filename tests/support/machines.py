"""One replica's executor on real storage, with no log or network around it."""

import itertools
from random import Random

import msgpack

from paxos.client.documents import Documents
from paxos.client.operation import Sleep, until_emit
from paxos.consensus.membership import Membership
from paxos.errors import PaxosError, from_wire
from paxos.formats.entries import Batch
from paxos.formats.versions import NEWEST
from paxos.host import InlineWorker
from paxos.machine.base import NotYet
from paxos.machine.executor import Executor
from paxos.storage.lmdb_backend import LmdbBackend
from paxos.storage.state import State
from paxos.tuning import PRODUCTION


def wire(message):
    return msgpack.unpackb(msgpack.packb(message), strict_map_key=False)


class Copy:
    def __init__(self, folder, kind, tuning=PRODUCTION, version=NEWEST):
        folder.mkdir(exist_ok=True)
        self.folder, self.kind, self.tuning = folder, kind, tuning
        self.founded_version = version
        self.now = 0.0
        self.log = []
        self._numbers = itertools.count(1)
        self._client_id = None
        self._open("cluster", 0)

    def _open(self, cluster_id, restored_at):
        self._backend = LmdbBackend(self.folder)
        self.state = State(self._backend, InlineWorker(), self.tuning)
        self.machine = self.kind()
        self.executor = Executor(self.state, self.machine)
        self.executor.load(cluster_id, restored_at, self.founded_version)

    def close(self):
        self._backend.close()

    def checkpoint(self):
        self.executor.flush()
        self.state.checkpoint(self.executor.applied, lambda: None)

    def restart(self, cluster_id="cluster", restored_at=0):
        self.checkpoint()
        self.close()
        self._open(cluster_id, restored_at)
        if restored_at:
            self._client_id = None

    def contents(self):
        self.checkpoint()
        snapshot = self.state.snapshot()
        chunks = list(iter(snapshot.next_chunk, None))
        snapshot.close()
        return chunks

    def rows(self, table):
        return sum(1 for _ in self.state.table(table).scan())

    def apply(self, *entries):
        """One slot. Returns the results of each entry that has any."""
        answers = []
        self.executor.waiting = {entry[1]: True for entry in entries if entry[0] != "due"}
        self.executor.on_results = lambda _, results: answers.append(wire(results))
        batch = Batch(self.now, [msgpack.packb(each) for each in entries], self.executor.stamp)
        self.log.append(msgpack.packb(batch))
        self.executor.apply(self.executor.applied + 1, self.log[-1])
        return answers

    def raise_version(self):
        self.log.append(Membership((), version=NEWEST).encode())
        self.executor.apply(self.executor.applied + 1, self.log[-1])

    def register(self, nonce=b"n" * 16):
        [[[_, _, client_id]]] = self.apply(["register", nonce])
        return client_id

    def batch(self, *commands):
        self._client_id = self._client_id or self.register()
        for command in commands:
            self.machine.check(wire(command))
        writes = [[next(self._numbers), command] for command in commands]
        [results] = self.apply(["write", self._client_id, writes[0][0], writes])
        return [from_wire(code, result) if code else result for _, code, result in results]

    def execute(self, *command):
        [result] = self.batch(command)
        if isinstance(result, PaxosError):
            raise result
        return result

    def query(self, *query):
        self.machine.check_query(wire(query))
        return wire(self.machine.query(wire(query)))

    def wait(self, delay_s):
        """Let time pass, and propose whatever falls due, as a leader does."""
        self.now += delay_s
        while entry := self.executor.due(self.now):
            self.apply(msgpack.unpackb(entry))


class Direct(Documents):
    """The client's operations, run straight on a `Copy`. A stream ends where it would wait."""

    timeout = 5.0

    def __init__(self, copy):
        self.copy = copy
        self.random = Random(0)
        self.before_write = lambda: None

    def _now(self):
        return self.copy.now

    def _run(self, steps):
        try:
            call = next(steps)
            while True:
                try:
                    result = self._answer(call)
                except PaxosError as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(result)
        except StopIteration as stop:
            return stop.value

    def _answer(self, call):
        if isinstance(call, Sleep):
            return self.copy.wait(call.delay_s)
        if call.mode != "write":
            return self.copy.query(*call.body)
        self.before_write()
        return self.copy.execute(*call.body)

    def _stream(self, steps):
        try:
            while (items := self._run(until_emit(steps))) is not None:
                yield from items
        except NotYet:
            return
