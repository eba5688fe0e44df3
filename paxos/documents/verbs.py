"""Every verb of the document store, each described once.

The functions in an entry are called with the request's arguments, after those have passed their
checks. `StateMachine` says what `touches`, `scope`, `reach`, `weight` and `grows` mean.
"""

from collections.abc import Callable, Iterable
from typing import Any

from attrs import evolve, field, frozen

from paxos.documents import checks as arg
from paxos.documents import selectors, txn_text
from paxos.documents.claims import Claims
from paxos.documents.drafts import Drafts
from paxos.documents.history import History
from paxos.documents.listings import Listings
from paxos.documents.locks import Locks
from paxos.documents.logs import Logs
from paxos.documents.news import DOCUMENTS, FREED, HOLDERS, LOGS, SWEPT, TURNS
from paxos.documents.queries import Queries
from paxos.documents.ranges import NO_OPTIONS, Options, range_of, shared_start
from paxos.documents.sessions import Joined, Sessions
from paxos.documents.sweeps import Sweeps
from paxos.documents.txn import Transactions
from paxos.documents.upkeep import Upkeep
from paxos.documents.watches import Watches
from paxos.documents.writes import Writes, options_of
from paxos.machine.base import Scope
from paxos.machine.encoding import ordinal
from paxos.machine.waiters import Part

Interests = list[tuple[Any, Part[bytes]]]  # Each is a channel of `news`, and a key or (prefix,).


@frozen
class Verb:
    """What a command and a query have in common."""

    action: Callable[..., Any]  # A method of one of the store's parts.
    checks: list[arg.Check]  # One for each argument. Those with a default in `action` are optional.
    reach: Callable[..., Scope] = field(kw_only=True)
    since: int = field(kw_only=True)  # The cluster version from which it may be used.

    @property
    def shape(self) -> arg.Shape:
        return len(self.checks) - len(self.action.__defaults__ or ()), self.checks


@frozen(kw_only=True)
class Command(Verb):
    """A verb that goes through the log."""

    touches: Callable[..., Iterable[str] | None]
    weight: Callable[..., int] = lambda *_: 0
    grows: Callable[..., bool] = lambda *_: False


@frozen(kw_only=True)
class Query(Verb):
    """A verb that one replica answers."""

    scope: Callable[..., Scope]
    awaits: Callable[..., Interests] = lambda *_: []
    # New arguments for a waiting query. It is first given a revision up to which nothing changed.
    resume: Callable[..., list[Any]] | None = None


def _some(*_: object) -> int:
    return 100  # A guess at the weight of deleting an unknown, but usually small, amount.


def _bulk(*_: object) -> int:
    return 1000  # As many as one command deletes on the spot.


def _always(*_: object) -> bool:
    return True


def _all(*_: object) -> None:
    """Any key. As a reach, it means that only an admin may ask."""


def _no_keys(*_: object) -> list[Any]:
    return []


def _key(key: str, *_: object) -> list[Any]:
    return [key]


def _own(key: str, *_: object) -> str:
    """The scope of a query about one key, lock or log."""
    return key


def _under(prefix: str, *_: object) -> Scope:
    return [(prefix,)]


def _session(ttl_or_id: float, prefix: str = "", *_: object) -> Scope:
    return (prefix,)


def _joining(session: Joined) -> str:
    """Adding to a session uses up its room, so it takes the right to the session's whole prefix."""
    return "" if isinstance(session, int) else session[1]


def _named_in(options: Options) -> list[str]:
    fence = [options["fence"][0]] if "fence" in options else []
    return [*fence, _joining(options["session"])] if "session" in options else fence


def _named(key: str, value: object, options: Options = NO_OPTIONS) -> Scope:
    return [key, *_named_in(options)]


def _changed(conditions: object, changes: list[Any], *_: object) -> list[str]:
    return [change[1] for change in changes]


def _transacted(conditions: Options, changes: list[Any], options: Options = NO_OPTIONS) -> Scope:
    sessions = [name for _, each in options_of(changes) for name in _named_in(each)]
    return [*conditions, *_changed(conditions, changes), *_named_in(options), *sessions]


def _watch_awaits(prefix: str, place: object, options: Options = NO_OPTIONS) -> Interests:
    selector, shared = selectors.parse(options.get("selector", "")), prefix.encode()
    if "start" in options and not options.get("exact"):
        shared = max(shared, shared_start(*range_of(prefix, options)), key=len)
    part = shared if options.get("exact") else (shared,)
    return [(selector if selector.requirements else DOCUMENTS, part)]


def _moved_on(place: Any, unchanged: int) -> Any:
    return max(place, unchanged) if type(place) is int else place


def _watched(prefix: str, after: int | None, options: Options = NO_OPTIONS) -> str | tuple[str]:
    return prefix if options.get("exact") else (prefix,)


CLIENT_COMMANDS = {
    "save": Command(
        Writes.save,
        [arg.key, arg.value, arg.saving],
        touches=_key,
        reach=_named,
        grows=_always,
        since=1,
    ),
    "delete": Command(
        Writes.delete,
        [arg.key, arg.deleting],
        touches=_key,
        reach=lambda key, options=NO_OPTIONS: [key, *_named_in(options)],
        since=1,
    ),
    "transact": Command(
        Writes.transact,
        [arg.conditions, arg.changes, arg.fenced],
        touches=_changed,
        reach=_transacted,
        weight=lambda conditions, changes, *_: len(changes),
        grows=lambda conditions, changes, *_: any(change[0] == "save" for change in changes),
        since=1,
    ),
    "txn": Command(
        Transactions.txn,
        [txn_text.check_compares, txn_text.check_branch, txn_text.check_branch],
        touches=txn_text.touches,
        reach=txn_text.reach,
        weight=txn_text.weight,
        grows=txn_text.grows,
        since=2,
    ),
    "increment": Command(
        Writes.increment,
        [arg.key, arg.amount, arg.incrementing],
        touches=_key,
        reach=_named,
        grows=_always,
        since=2,
    ),
    "delete_range": Command(
        Writes.delete_range,
        [arg.prefix, arg.range_deleting],
        touches=_all,
        reach=lambda prefix, options=NO_OPTIONS: [(prefix,), *_named_in(options)],
        weight=_bulk,
        since=2,
    ),
    "retain": Command(
        History.retain, [arg.versions, arg.size, arg.age], touches=_all, reach=_all, since=1
    ),
    "compact": Command(Writes.compact, [arg.revision], touches=_all, reach=_all, since=2),
    "open_session": Command(
        Sessions.open, [arg.ttl, arg.prefix], touches=_no_keys, reach=_session, since=1
    ),
    "grant": Command(
        Sessions.grant,
        [arg.session, arg.granted_ttl, arg.prefix],
        touches=_no_keys,
        reach=lambda session, *rest: _session(*rest),
        since=2,
    ),
    "renew": Command(
        Sessions.renew, [arg.session, arg.prefix], touches=_no_keys, reach=_session, since=1
    ),
    "close_session": Command(
        Sessions.close,
        [arg.session, arg.prefix, arg.since(2, arg.flag)],
        touches=_all,
        reach=_session,
        weight=_some,
        since=1,
    ),
    "acquire": Command(
        Sessions.acquire,
        [arg.name, arg.joined, arg.lock_value, arg.permits],
        touches=_key,
        reach=lambda name, session, *_: [name, _joining(session)],
        since=1,
    ),
    "release": Command(Sessions.release, [arg.name, arg.token], touches=_key, reach=_key, since=1),
    "enqueue": Command(
        Claims.enqueue,
        [arg.prefix, arg.value, arg.enqueueing],
        touches=_all,
        reach=_named,
        grows=_always,
        since=2,
    ),
    "claim": Command(
        Claims.claim,
        [arg.prefix, arg.joined],
        touches=_all,
        reach=lambda prefix, session: [(prefix,), _joining(session)],
        weight=_some,
        since=2,
    ),
    "finish": Command(Claims.finish, [arg.key, arg.token], touches=_key, reach=_key, since=2),
    "append": Command(
        Writes.append,
        [arg.name, arg.values, arg.fenced],
        touches=_key,
        reach=_named,
        grows=_always,
        since=1,
    ),
    "trim": Command(
        Logs.trim, [arg.name, arg.position], touches=_key, reach=_key, weight=_some, since=1
    ),
}
# The leader proposes these itself. A client may not send them.
COMMANDS = CLIENT_COMMANDS | {
    "expire": Command(Sessions.expire, [], touches=_all, reach=_all, since=1),
    "upkeep": Command(Upkeep.step, [], touches=_all, reach=_all, since=2),
    "tidy": Command(History.tidy, [], touches=_no_keys, reach=_all, since=1),
}
# An answer that names a revision, or is asked at one, has the whole store as its scope: a write
# elsewhere may already have been acknowledged with a higher revision.
_READ = Query(
    Queries.read, [arg.key, arg.at], scope=lambda key, *at: None if at else key, reach=_key, since=1
)
# A query changes nothing, so it needs only a node that knows it, whatever the cluster's version.
QUERIES = {
    "read": _READ,
    "get": evolve(_READ, action=Queries.get),
    "read_many": Query(
        Queries.read_many,
        [arg.keys, arg.at, arg.flag],
        scope=_all,
        reach=lambda keys, *_: [*keys],
        since=1,
    ),
    "list": Query(Listings.listing, [arg.prefix, arg.listing], scope=_all, reach=_under, since=1),
    "count": Query(Listings.count, [arg.prefix, arg.counting], scope=_all, reach=_under, since=1),
    "history": Query(Queries.history, [arg.key, arg.at, arg.flag], scope=_own, reach=_key, since=1),
    "draft": Query(Drafts.read, [arg.key, arg.revision], scope=_own, reach=_key, since=1),
    "watch": Query(
        Watches.watch,
        [arg.prefix, arg.place, arg.watching],
        scope=lambda key, after, *rest: None if after is None else _watched(key, after, *rest),
        reach=lambda *arguments: [_watched(*arguments)],
        awaits=_watch_awaits,
        resume=lambda unchanged, key, after, *rest: [key, _moved_on(after, unchanged), *rest],
        since=1,
    ),
    "swept": Query(
        Sweeps.swept,
        [arg.prefix, arg.sweep],
        scope=_all,
        reach=_under,
        awaits=lambda prefix, sweep: [(SWEPT, ordinal(sweep))],
        since=1,
    ),
    "retention": Query(Queries.retention, [], scope=_all, reach=_no_keys, since=1),
    "session": Query(
        Sessions.describe,
        [arg.session, arg.prefix, arg.any_start],
        scope=_all,
        reach=lambda session, prefix="", *_: (prefix,),
        since=1,
    ),
    "sessions": Query(
        Sessions.listing, [arg.prefix, arg.any_session], scope=_all, reach=_under, since=1
    ),
    "turn": Query(
        Locks.turn,
        [arg.name, arg.token],
        scope=_own,
        reach=_key,
        awaits=lambda name, token: [(TURNS, ordinal(token))],
        since=1,
    ),
    "holder": Query(
        Locks.holder,
        [arg.name, arg.token],
        scope=_own,
        reach=_key,
        awaits=lambda name, *_: [(HOLDERS, name.encode())],
        since=1,
    ),
    "unclaimed": Query(
        Claims.unclaimed,
        [arg.prefix],
        scope=_under,
        reach=_under,
        awaits=lambda prefix: [(each, (prefix.encode(),)) for each in (DOCUMENTS, FREED)],
        since=1,
    ),
    "records": Query(
        Logs.records,
        [arg.name, arg.start, arg.tail],
        scope=_own,
        reach=_key,
        awaits=lambda name, *_: [(LOGS, name.encode())],
        since=1,
    ),
}
