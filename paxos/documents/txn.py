"""The command `txn`: compares choose a branch, whose steps then run at one revision.

All compares, nested ones too, see the state from before the command. So it is planned in full, and
may fail, before its first change.
"""

from collections.abc import Iterable
from itertools import islice
from operator import eq, gt, lt, ne
from typing import Any

from attrs import Factory, define

from paxos import limits
from paxos.documents.history import History
from paxos.documents.ranges import NO_OPTIONS, Range, range_of
from paxos.documents.row import CREATED, NEVER_WRITTEN, REVISION, SESSION, VALUE, VERSION, Row
from paxos.documents.sessions import Sessions
from paxos.documents.sweeps import Sweeps
from paxos.documents.versions import Versions
from paxos.documents.writes import Writes
from paxos.errors import Compacted, Forbidden, InvalidRequest, NotFound, in_the_future
from paxos.storage.state import State

Target = str | list[Any]  # A key, or [prefix, options].

RELATIONS = {"=": eq, "!=": ne, "<": lt, ">": gt}
FIELDS = {
    "version": VERSION,
    "created": CREATED,
    "revision": REVISION,
    "value": VALUE,
    "session": SESSION,
}
# The length of msgpack's header on text and bytes, by its first byte.
_HEADERS = dict.fromkeys(range(0xA0, 0xC0), 1) | dict(
    zip(b"\xc4\xc5\xc6\xd9\xda\xdb", (2, 3, 5) * 2, strict=True)
)


def content(value: bytes) -> bytes | None:
    """The bytes of an encoded value that is text or bytes. None for any other."""
    header = _HEADERS.get(value[0])
    return None if header is None else value[header:]


def holds(document: Row | None, field: str, relation: str, operand: Any) -> bool:
    """An absent document has zeros for numbers, and fails every compare of its value."""
    actual = (document or NEVER_WRITTEN)[FIELDS[field]]
    if field == "value":
        if actual is None:
            return False
        if (actual := content(actual)) is None:
            raise InvalidRequest("only text and bytes can be compared; compare the revision")
    elif field == "session" and actual >> 63:
        actual -= 1 << 64  # Ids compare as signed numbers, as etcd's leases do.
    return bool(RELATIONS[relation](actual, operand))


def keys_of(target: Target) -> Range:
    return range_of(target, {"exact": True}) if isinstance(target, str) else range_of(*target)


@define
class _Plan:
    """The steps that are to run, and how much work the command has left."""

    deletable: int  # On the spot. Further ranges are swept.
    comparable: int
    comparable_bytes: int
    # A decision; a save's (key, value, options); a deletion's keys; or a Range to sweep.
    steps: list[Any] = Factory(list)
    revisions: list[int] = Factory(list)  # That must be kept.
    sweeps: int = 0
    writes: bool = False


class Transactions:
    def __init__(
        self,
        state: State,
        versions: Versions,
        writes: Writes,
        sessions: Sessions,
        sweeps: Sweeps,
        history: History,
    ) -> None:
        self._heads = state.table("heads")
        self._versions, self._writes, self._sessions = versions, writes, sessions
        self._sweeps, self._history = sweeps, history

    def txn(self, compares: list[Any], then: list[Any], otherwise: list[Any]) -> list[Any]:
        plan = _Plan(
            self._sweeps.step_keys, limits.MAX_TXN_COMPARED_KEYS, limits.MAX_TXN_COMPARED_BYTES
        )
        self._choose(plan, compares, then, otherwise)
        for revision in plan.revisions:
            self._require_kept(revision)
        if plan.sweeps:
            self._sweeps.require_room(plan.sweeps)
        if plan.writes:
            self._versions.next_revision()
        self._history.hold()
        outcomes: list[Any] = []
        for step in plan.steps:
            if type(step) is bool:
                outcomes.append(step)
            elif type(step) is tuple:
                self._writes.write(*step)
            elif type(step) is Range:
                outcomes.append([self._sweeps.begin(step)])
            else:
                left = list(filter(self._versions.current, step))  # Deletions may overlap.
                for key in left:
                    self._versions.write(key, None)
                outcomes.append(len(left))
        return [self._versions.revision, plan.writes, outcomes]

    def _choose(self, plan: _Plan, compares: list[Any], then: Any, otherwise: Any) -> None:
        succeeded = all(self._compare(plan, *compare) for compare in compares)
        plan.steps.append(succeeded)
        for verb, *arguments in then if succeeded else otherwise:
            if verb == "txn":
                self._choose(plan, *arguments)
            elif verb == "delete":
                self._plan_deletion(plan, *arguments)
            elif verb == "kept":
                plan.revisions += arguments
            else:
                self._plan_save(plan, verb, *arguments)

    def _compare(self, plan: _Plan, target: Target, field: str, *condition: Any) -> bool:
        versions, found = self._versions, False
        rows: Iterable[Row | None]
        if isinstance(target, str):
            rows = [versions.current(target.encode())]
        else:
            rows = (versions.seen(*each) for each in self._heads.scan(*keys_of(target)))
        for row in rows:
            plan.comparable -= 1
            if row and row[VERSION] and field == "value":
                row = versions.document(row)
                plan.comparable_bytes -= len(row[VALUE])
            # Compares that fail count too, since each nested txn may have one.
            if plan.comparable < 0 or plan.comparable_bytes < 0:
                raise InvalidRequest(
                    f"a txn compares at most {limits.MAX_TXN_COMPARED_KEYS:,} keys "
                    f"and {limits.MAX_TXN_COMPARED_BYTES:,} bytes of values"
                )
            if row and row[VERSION]:
                if not holds(row, field, *condition):
                    return False
                found = True
        return found or holds(None, field, *condition)

    def _plan_save(
        self, plan: _Plan, verb: str, key: str, value: bytes | None, options: Any = NO_OPTIONS
    ) -> None:
        if verb == "update":
            if (row := self._versions.current(key.encode())) is None:
                raise NotFound(f"no document {key!r}", key=key)
            if value is None:
                value = self._versions.document(row)[VALUE]
                plan.comparable_bytes -= len(value)
                if plan.comparable_bytes < 0:
                    most = limits.MAX_TXN_COMPARED_BYTES
                    raise InvalidRequest(f"a txn compares or keeps at most {most:,} bytes")
        if "session" in options:
            try:
                self._sessions.admit([(options["session"], key)])
            except InvalidRequest as error:  # The session has another prefix.
                raise Forbidden(str(error)) from None
        plan.steps.append((key, value, options))
        plan.writes = True

    def _plan_deletion(self, plan: _Plan, target: Target) -> None:
        if isinstance(target, str):
            keys = [target.encode()]
        else:
            span = keys_of(target)
            keys = list(islice(self._heads.keys(*span), plan.deletable + 1))
            if len(keys) > plan.deletable:
                plan.steps.append(span)
                plan.deletable, plan.sweeps, plan.writes = 0, plan.sweeps + 1, True
                return
            plan.deletable -= len(keys)
        plan.steps.append(keys)
        plan.writes = plan.writes or any(map(self._versions.current, keys))

    def _require_kept(self, revision: int) -> None:
        history, latest = self._history, self._versions.revision
        if revision > latest:
            raise in_the_future(revision, latest, cause="future")
        history.require(revision)
        if revision < history.cut:
            raise Compacted(f"history has been compacted up to {history.cut}", oldest=history.cut)
