"""A watch's pages as server-sent events, whose ids say exactly where to resume.

    9            All changes through revision 9 have been sent.
    9.2          So have those through 8, and the first two of 9.
    9.2.PLACE    The same, but the two are counted from a place that the store gave.

The store gives such a place in the middle of a huge deletion. It spares whoever resumes there from
going through the deletion from its start.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from itertools import groupby
from typing import Any

from paxos.errors import InvalidRequest
from paxos.formats.frames import pack, proved, unpack
from paxos.fronts.http.parameters import number

Place = Any  # a revision, or a list that begins with the last one that is complete


def complete(place: Place) -> int:
    revision: int = place if isinstance(place, int) else place[0]
    return revision


def parse_id(event_id: str) -> tuple[Place, int, int]:
    """The place to ask from, and how many changes of which revision to skip."""
    whole, *rest = event_id.split(".", 2)
    revision = number(whole, "a revision")
    seen = number(rest[0], "an event's place") if rest else 0
    if len(rest) < 2:
        return revision - bool(seen), revision, seen
    try:
        match place := unpack(proved(urlsafe_b64decode(rest[1] + "=="))):
            case [int(), *_]:
                return place, revision, seen
    except ValueError:
        pass
    raise InvalidRequest("that is not the id of an event")


def _id(place: Place, revision: int, seen: int) -> bytes:
    if isinstance(place, int):
        return b"%d.%d" % (revision, seen) if seen else b"%d" % place
    return b"%d.%d.%s" % (revision, seen, urlsafe_b64encode(pack(place)).rstrip(b"="))


def _event(event_id: bytes, record: bytes, last: bool) -> bytes:
    mark = b"true" if last else b"false"
    return b'id: %s\ndata: %s, "ends_revision": %s}\n\n' % (event_id, record[:-1], mark)


class Events:
    """One watcher's place, and the events that take it on from there."""

    def __init__(self, place: Place, revision: int = 0, seen: int = 0) -> None:
        self.place = place
        self._skipped_revision, self._to_skip = revision, seen
        # A change waits here until it is known whether it ends its revision.
        self._held: tuple[bytes, int, bytes] | None = None

    def position(self) -> bytes:
        """An id alone moves the client on. It also shows us whether the client is still there."""
        if self._held:
            return b":\n\n"
        revision = self._skipped_revision if self._to_skip else complete(self.place) + 1
        return b"id: %s\n\n" % _id(self.place, revision, self._to_skip)

    def page(self, place: Place, revisions: list[int], records: list[bytes]) -> bytes:
        """Take the store's next page: the place at its end, and the changes in it."""
        events, origin = [], self.place
        for revision, changes in groupby(zip(revisions, records, strict=True), lambda x: x[0]):
            events.append(self._release(revision - 1))
            for seen, (_, record) in enumerate(changes, 1):
                if self._to_skip and revision == self._skipped_revision:
                    self._to_skip -= 1
                    continue
                if self._held:
                    events.append(_event(self._held[0], self._held[2], last=False))
                self._held = _id(origin, revision, seen), revision, record
            origin = revision
        events.append(self._release(complete(place)))
        self.place = place
        if complete(place) >= self._skipped_revision:
            self._to_skip = 0
        return b"".join([*events, self.position()])

    def _release(self, through: int) -> bytes:
        if self._held is None or self._held[1] > through:
            return b""
        (_, revision, record), self._held = self._held, None
        return _event(b"%d" % revision, record, last=True)
