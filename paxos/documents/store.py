"""The state machine that holds the store's parts, and looks each request up in `verbs`."""

from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any

from paxos.documents.changes import Changes
from paxos.documents.checks import arguments_need, check_request, check_value
from paxos.documents.drafts import Drafts
from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.locks import Locks
from paxos.documents.logs import Logs
from paxos.documents.queries import Queries
from paxos.documents.sessions import Sessions
from paxos.documents.verbs import CLIENT_COMMANDS, COMMANDS, QUERIES, Verb
from paxos.documents.versions import Versions
from paxos.documents.writes import Writes
from paxos.formats.versions import unknown
from paxos.machine.base import Scope, StateMachine
from paxos.machine.keys import check_key
from paxos.storage.state import State

_VERBS: dict[str, Verb] = {**COMMANDS, **QUERIES}
_COMMAND_SHAPES = {name: verb.shape for name, verb in CLIENT_COMMANDS.items()}
_QUERY_SHAPES = {name: verb.shape for name, verb in QUERIES.items()}


class DocumentStore(StateMachine):
    """Nearly all requests are plain saves and reads, so those take short cuts past the tables."""

    def open(self, state: State) -> None:
        super().open(state)
        self._changes = changes = Changes(state)
        self._history = history = History(state, changes)
        index = LabelIndex(state, history)
        self._versions = versions = Versions(state, changes, history, index)
        locks = Locks(state, history)
        self._sessions = sessions = Sessions(state, versions, locks, history, lambda: self.now)
        logs, drafts = Logs(state, versions, history), Drafts(state, versions, history)
        writes = Writes(versions, locks, sessions, logs, drafts)
        parts = [history, locks, sessions, logs, drafts, writes, Queries(versions, history, index)]
        self._commands, self._queries = _bound(COMMANDS, parts), _bound(QUERIES, parts)
        self._writes = writes
        # The revisions at which the last two batches ended. A snapshot hides where they did.
        self._batch_ends = (0, versions.revision)

    @staticmethod
    def check(command: Any) -> None:
        if type(command) is list and len(command) == 3 and command[0] == "save":
            check_key(command[1])
            check_value(command[2])
        else:
            check_request(command, _COMMAND_SHAPES, "command")

    @staticmethod
    def check_query(query: Any) -> None:
        if type(query) is list and len(query) == 2 and query[0] == "read":
            check_key(query[1])
        else:
            check_request(query, _QUERY_SHAPES, "query")

    def version_needed(self, request: Any) -> int:
        match request:
            case ["save", _, _]:
                return 1
            case [str(verb), *_]:
                return max(_VERBS[verb].since, arguments_need(request, _VERBS[verb].checks))
        raise KeyError("the request has no verb")

    def apply(self, command: Any) -> Any:
        if len(command) == 3 and command[0] == "save":
            return self._writes.save(command[1], command[2])
        try:
            self.version_needed(command)
        except KeyError:
            raise unknown("kind of command", command[0]) from None
        return self._commands[command[0]](*command[1:])

    def query(self, query: Any) -> Any:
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
        # The keys that end with a session are known only afterwards, so `end_batch` names them.
        return self.touches(command) or ()

    def scope(self, query: Any) -> Scope:
        if query[0] == "read" and len(query) == 2:
            return query[1]  # type: ignore[no-any-return]
        return QUERIES[query[0]].scope(*query[1:])

    def reach(self, request: Any) -> Scope:
        return _VERBS[request[0]].reach(*request[1:])

    def resume(self, query: Any) -> Any:
        resume = QUERIES[query[0]].resume
        return [query[0], *resume(self._batch_ends[0], *query[1:])] if resume else query

    def due(self, now: float) -> Any:
        if self._sessions.any_due(now):
            return ["expire"]
        return ["tidy"] if self._history.untidy() else None

    def end_batch(self) -> Iterable[str]:
        revision = self._versions.revision
        self._history.end_batch(revision)
        self._batch_ends = (self._batch_ends[1], revision)
        vanished, self._sessions.vanished = self._sessions.vanished, []
        return vanished

    def flush(self) -> None:
        self._versions.flush()
        self._changes.flush()
        self._history.flush()

    def restored(self, floor: int) -> None:
        self._versions.revision = max(self._versions.revision, floor)
        self._sessions.revoke_all()
        self._history.restart_at(self._versions.next_revision())
        self.end_batch()


def _bound(verbs: Mapping[str, Verb], parts: list[object]) -> dict[str, Callable[..., Any]]:
    """Each verb's action, as a method of the part whose class defines it."""
    owners = {id(method): part for part in parts for method in vars(type(part)).values()}
    return {name: MethodType(verb.action, owners[id(verb.action)]) for name, verb in verbs.items()}
