"""The state machine that holds the store's parts, and looks each request up in `verbs`."""

from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any

from paxos.documents.candidates import Candidates
from paxos.documents.changes import Changes
from paxos.documents.checks import arguments_need, check_request, check_value, key_needs
from paxos.documents.claims import Claims
from paxos.documents.drafts import Drafts
from paxos.documents.graves import Graves
from paxos.documents.hidden import Hidden
from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.listings import Listings
from paxos.documents.locks import Locks
from paxos.documents.logs import Logs
from paxos.documents.moment import Moment
from paxos.documents.news import News
from paxos.documents.past import Past
from paxos.documents.queries import Queries
from paxos.documents.recent import Recent
from paxos.documents.sessions import Sessions
from paxos.documents.sweeps import Sweeps
from paxos.documents.txn import Transactions
from paxos.documents.upkeep import Upkeep
from paxos.documents.verbs import CLIENT_COMMANDS, COMMANDS, QUERIES, Verb
from paxos.documents.versions import Versions, stored_revision
from paxos.documents.waiters import StoreWaiters
from paxos.documents.watches import Watches
from paxos.documents.writes import Writes
from paxos.formats.versions import unknown
from paxos.machine.base import Scope, StateMachine
from paxos.machine.keys import check_key
from paxos.machine.waiters import Waiters
from paxos.storage.state import State

_READS = ("get", "read")
_VERBS: dict[str, Verb] = {**COMMANDS, **QUERIES}
_COMMAND_SHAPES = {name: verb.shape for name, verb in CLIENT_COMMANDS.items()}
_QUERY_SHAPES = {name: verb.shape for name, verb in QUERIES.items()}


class DocumentStore(StateMachine):
    """Nearly all requests are plain saves and reads, so those take short cuts past the tables."""

    def __init__(self) -> None:
        self._news = News()  # Those who wait keep it, even when a snapshot replaces the rest.

    def open(self, state: State) -> None:
        super().open(state)
        news, revision = self._news, stored_revision(state)
        self._moment = moment = Moment()
        self._changes = changes = Changes(state)
        self._hidden = hidden = Hidden(state)
        self._history = history = History(state, changes, Graves(state, revision), moment)
        index = LabelIndex(state, history)
        self._versions = versions = Versions(state, changes, history, index, hidden, moment, news)
        sweeps = Sweeps(state, versions, history, hidden, moment, news)
        locks = Locks(state, history, news)
        self._sessions = sessions = Sessions(
            state, versions, locks, history, sweeps, hidden, moment
        )
        logs, drafts = Logs(state, versions, history, news), Drafts(state, versions, history)
        writes = Writes(versions, locks, sessions, logs, drafts, sweeps, history, moment)
        self._upkeep = Upkeep(state, versions, sessions, sweeps, hidden, history, moment)
        past, recent = Past(state, versions, changes, history), Recent(changes)
        candidates = Candidates(versions, past, history, index)
        parts = [
            *(history, sweeps, locks, sessions, logs, drafts, writes, self._upkeep),
            Claims(state, versions, writes, sessions, locks, sweeps),
            Transactions(state, versions, writes, sessions, sweeps, history),
            Queries(versions, past, history),
            Listings(state, versions, past, history, hidden, candidates, recent),
            Watches(versions, past, history, candidates, recent),
        ]
        self._commands, self._queries = _bound(COMMANDS, parts), _bound(QUERIES, parts)

    @property
    def revision(self) -> int:
        return self._versions.revision

    @staticmethod
    def check(command: Any) -> None:
        if type(command) is list and len(command) == 3 and command[0] == "save":
            check_key(command[1])
            check_value(command[2])
        else:
            check_request(command, _COMMAND_SHAPES, "command")

    @staticmethod
    def check_query(query: Any) -> None:
        if type(query) is list and len(query) == 2 and query[0] in _READS:
            check_key(query[1])
        else:
            check_request(query, _QUERY_SHAPES, "query")

    def version_needed(self, request: Any) -> int:
        match request:
            case ["save", key, _]:
                return key_needs(key)
            case [str(verb), *_]:
                return max(_VERBS[verb].since, arguments_need(request, _VERBS[verb].checks))
        raise KeyError("the request has no verb")

    def apply(self, command: Any) -> Any:
        if len(command) == 3 and command[0] == "save":
            versions = self._versions
            versions.revision += 1
            versions.write(command[1].encode(), command[2])
            return versions.revision
        try:
            self.version_needed(command)
        except KeyError:
            raise unknown("kind of command", command[0]) from None
        return self._commands[command[0]](*command[1:])

    def query(self, query: Any) -> Any:
        if len(query) == 2:  # Spreading a list into a call takes longer.
            return self._queries[query[0]](query[1])
        return self._queries[query[0]](*query[1:])

    def touches(self, command: Any) -> Iterable[str] | None:
        if command[0] == "save":
            return (command[1],)
        verb = COMMANDS.get(command[0])  # An entry in the log may come from a later version.
        return verb.touches(*command[1:]) if verb else None

    def weight(self, command: Any) -> int:
        return 0 if command[0] == "save" else COMMANDS[command[0]].weight(*command[1:])

    def grows(self, command: Any) -> bool:
        return COMMANDS[command[0]].grows(*command[1:])

    def key_count(self) -> int | None:
        return self._versions.census.total

    def count_more_keys(self) -> None:
        self._versions.census.advance()

    def wakes(self, command: Any) -> Iterable[str]:
        return ()  # The parts report what they really change, in `News`.

    def waiters(self) -> Waiters:
        return StoreWaiters(self._news, lambda: self.revision)

    def scope(self, query: Any) -> Scope:
        if query[0] in _READS and len(query) == 2:
            return query[1]  # type: ignore[no-any-return]
        return QUERIES[query[0]].scope(*query[1:])

    def reach(self, request: Any) -> Scope:
        return _VERBS[request[0]].reach(*request[1:])

    def due(self, now: float) -> Any:
        if self.cluster_version > 1:
            if self._upkeep.due(now):
                return ["upkeep"]
        elif self._sessions.timers.any_due(now):
            return ["expire"]
        return ["tidy"] if self._history.untidy(now) else None

    def behind(self) -> bool:
        return self.cluster_version > 1 and self._upkeep.due(self.now)

    def begin_batch(self) -> None:
        moment, now, date = self._moment, self.now, self.date
        moment.now, moment.date_ms = now, int(date * 1000)
        moment.epoch_ms = int((date - now) * 1000 + 0.5)
        if moment.version != self.cluster_version:
            moment.version = self.cluster_version
            self._history.upgrade()
        self._news.clear(self._versions.revision)

    def end_batch(self) -> Iterable[str]:
        self._history.end_batch(self._versions.revision)
        return ()

    def flush(self) -> None:
        self._versions.flush()
        self._changes.flush()
        self._history.flush()
        self._hidden.flush()

    def restored(self, floor: int) -> None:
        self._versions.revision = max(self._versions.revision, floor)
        self._sessions.revoke_all()
        self._history.restart_at(self._versions.next_revision())
        self.end_batch()


def _bound(verbs: Mapping[str, Verb], parts: list[object]) -> dict[str, Callable[..., Any]]:
    """Each verb's action, as a method of the part whose class defines it."""
    owners = {id(method): part for part in parts for method in vars(type(part)).values()}
    return {name: MethodType(verb.action, owners[id(verb.action)]) for name, verb in verbs.items()}
