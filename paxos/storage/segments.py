"""The acceptor log's files, and how a torn write is told from damage.

A segment is a run of groups. A group is the records of one sync, under one checksum, padded to
whole sectors so that writing it cannot harm the one before. A group is written only once the
last is durable, so a bad group with any later header behind it was durable once: that is damage.
Only a bad group with nothing behind it can be a tear, and only if it lies past the log's reach.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from paxos.storage.disk import Damage, Disk
from paxos.storage.groups import HEADER, SECTOR_BYTES, body_in, mended_body_in, padded, place, seal
from paxos.storage.reach import BEGUN, Reach
from paxos.tuning import PRODUCTION, Tuning

SPARE_SEGMENTS = 4
LOG_FILE = re.compile(r"(log|spare)-(\d{10})")

Record = tuple[Any, ...]


class Kind:
    """Plain numbers: msgpack and the ledger take longer over an enum."""

    OPEN = 0  # (end of the previous segment, round, node, released, highest slot so far)
    CLOSE = 1  # (): the next segment exists
    PROMISE = 2  # (round, node)
    ACCEPT = 3  # (slot, round, node, value)
    LEARN = 4  # (slot, value)
    RELEASE = 5  # (through)
    SKIP = 6  # (through)


class Position(NamedTuple):
    segment: int
    offset: int


def _name(segment: int) -> str:
    return f"log-{segment:010}"


def body_of(records: list[Record]) -> memoryview:
    packer = msgpack.Packer(autoreset=False, buf_size=1024)
    packer.pack(records)
    body: memoryview = packer.getbuffer()  # No copy: a value may be megabytes.
    return body


class Segments:
    """`encode` and `read` suit the event loop, and `seal` any thread; the rest blocks."""

    def __init__(self, disk: Disk, salt: bytes, tuning: Tuning = PRODUCTION) -> None:
        self._disk, self._scrub_bytes = disk, tuning.scrub_bytes
        self._salt = salt
        self.full_bytes = tuning.segment_bytes  # A segment's last group may run past this.
        self._growth_bytes = tuning.segment_bytes // 16
        self._file_bytes = 0
        self._reach = Reach(disk, salt)
        self._mended: dict[Position, memoryview] = {}  # Until `resume` has written them back.
        self.end: Position | None = None  # Of the last whole group that `scan` found.

    def encode(self, at: Position, records: list[Record]) -> bytes:
        return self.seal(at, body_of(records))

    def seal(self, at: Position, body: memoryview) -> bytes:
        return seal(body, _salt_of(at.segment, self._salt), at.offset)

    def read(self, at: Position) -> tuple[Record, ...]:
        return _records(self._body_at(at))

    def scan(self) -> Iterator[tuple[Position, tuple[Record, ...]]]:
        """Every whole group, in order. Changes nothing."""
        numbers = self._numbers("log")
        closed = False
        for number in numbers:
            for at, records, size in self._scan_segment(number):
                if at.offset == 0 and self.end and self.end != (number - 1, records[0][1]):
                    raise Damage(f"the log has a gap before {_name(number)}")
                closed = records == ((Kind.CLOSE,),)
                if not closed:
                    self.end = Position(number, at.offset + size)
                    yield at, records
            if number != numbers[-1] and (self.end is None or self.end.segment != number):
                raise Damage(f"{_name(number)} is damaged at byte 0")
        if closed or (self.end is None and BEGUN in self._disk.list()):
            raise Damage("the log's newest segment is missing")
        if self.end is not None:
            self._check_reach(self.end)

    def scrub(self, at: Position, end: Position) -> Position:
        """Check some groups from `at` on, short of `end`, and return where to go on."""
        following = Position(at.segment + 1, 0)
        stop = end.offset if at.segment == end.segment else self.read(following)[0][1]
        name, salt = _name(at.segment), _salt_of(at.segment, self._salt)
        data, done = memoryview(self._disk.pread(name, at.offset, self._scrub_bytes)), 0
        while at.offset + done < stop:
            body = body_in(data[done:], salt, at.offset + done)
            if body is None and done:  # It may only run past what was read.
                return Position(at.segment, at.offset + done)
            done += padded(len(body or self._body_at(at)))
        return min(following, end)

    def resume(self, opening: Record) -> Position:
        """After `scan`, make what it found durable, and say where the next group goes."""
        while self._mended:
            at, body = self._mended.popitem()
            self._disk.pwrite(_name(at.segment), at.offset, self.seal(at, body))
            self._disk.sync(_name(at.segment))
        for number in self._numbers("log"):
            if self.end is None or number > self.end.segment:  # Its opening was torn.
                self._disk.remove(_name(number))
        if self.end is None:
            first = self.encode(Position(1, 0), [opening])
            self._create(1, first)
            self.end = Position(1, len(first))
        self._file_bytes = self._disk.size(_name(self.end.segment))
        self._disk.sync(_name(self.end.segment))
        if BEGUN not in self._disk.list():
            self._disk.create(BEGUN)
        self._reach.written(*self.end)
        self._reach.grown(self.end.segment, self._file_bytes)
        self._disk.sync_folder()
        return self.end

    def write(self, at: Position, group: bytes) -> None:
        before = self._file_bytes
        self._write(at, group)
        self._reach.written(at.segment, at.offset + len(group))
        if self._file_bytes > before:
            self._reach.grown(at.segment, self._file_bytes)

    def _write(self, at: Position, group: bytes) -> None:
        if at.offset + len(group) > self._file_bytes:
            if len(group) < self._growth_bytes // 4:
                # A sync into space already written has no file size to commit, and is quicker.
                group += bytes(self._growth_bytes)
            self._file_bytes = at.offset + len(group)
        name = _name(at.segment)
        self._disk.pwrite(name, at.offset, group)
        self._disk.sync(name)

    def roll(self, end: Position, opening: bytes) -> None:
        """Start the next segment, then say so in this one, so that its loss would show."""
        self._create(end.segment + 1, opening)
        self._disk.pwrite(_name(end.segment), end.offset, self.encode(end, [(Kind.CLOSE,)]))
        self._disk.sync(_name(end.segment))
        self._reach.grown(end.segment + 1, self._file_bytes)

    def retire(self, segment: int) -> None:
        if len(self._numbers("spare")) < SPARE_SEGMENTS:
            self._disk.rename(_name(segment), f"spare-{segment:010}")
        else:
            self._disk.remove(_name(segment))
        self._disk.sync_folder()  # One at a time, or a crash could leave a gap.

    def drop_spares(self) -> None:
        """One stays, so that the next segment needs no room."""
        for number in self._numbers("spare")[1:]:
            self._disk.remove(f"spare-{number:010}")

    def _create(self, segment: int, opening: bytes) -> None:
        if spares := self._numbers("spare"):
            self._disk.rename(f"spare-{spares[0]:010}", _name(segment))
        else:
            self._disk.create(_name(segment))
        self._disk.sync_folder()
        self._file_bytes = self._disk.size(_name(segment))
        self._write(Position(segment, 0), opening)

    def _body_at(self, at: Position) -> memoryview:
        if at in self._mended:
            return self._mended[at]
        name = _name(at.segment)
        data = self._disk.pread(name, at.offset, SECTOR_BYTES)
        if len(data) == SECTOR_BYTES and (size := padded(HEADER.unpack_from(data)[2])) > len(data):
            data = self._disk.pread(name, at.offset, min(size, self._disk.size(name)))
        body = body_in(memoryview(data), _salt_of(at.segment, self._salt), at.offset)
        if body is None:
            raise Damage(f"{name} is damaged at byte {at.offset}")
        return body

    def _check_reach(self, end: Position) -> None:
        name = _name(end.segment)
        written, grown = self._reach.load()
        if end < written:
            raise Damage(f"{name} is damaged or cut short at byte {end.offset}")
        if (end.segment, self._disk.size(name)) < grown:
            # If what follows the last group is whole and no group, only unused room is gone.
            after = self._disk.pread(name, end.offset, HEADER.size)
            if len(after) < HEADER.size or after.startswith(_salt_of(end.segment, self._salt)):
                raise Damage(f"{name} has been cut short")

    def _scan_segment(self, number: int) -> Iterator[tuple[Position, tuple[Record, ...], int]]:
        name, salt = _name(number), _salt_of(number, self._salt)
        data = self._disk.pread(name, 0, self._disk.size(name))
        view, offset = memoryview(data), 0
        while body := body_in(view[offset:], salt, offset):
            yield Position(number, offset), _records(body), padded(len(body))
            offset += padded(len(body))
        for later in range(offset + SECTOR_BYTES, len(data), SECTOR_BYTES):
            if data.startswith(place(salt, later), later):
                raise Damage(f"{name} is damaged at byte {offset}")
        # After a power cut, nothing else may show that this group had been durable.
        if body := mended_body_in(view[offset:], salt, offset):
            self._mended[Position(number, offset)] = body
            yield Position(number, offset), _records(body), padded(len(body))

    def _numbers(self, kind: str) -> list[int]:
        matches = map(LOG_FILE.fullmatch, self._disk.list())
        return [int(match[2]) for match in matches if match and match[1] == kind]


@lru_cache(maxsize=8)
def _salt_of(segment: int, salt: bytes) -> bytes:
    # Neither what a recycled file held before, nor a user's value, can pass for a group.
    return hashlib.blake2b(b"%d %b" % (segment, salt), digest_size=8).digest()


def _records(body: memoryview) -> tuple[Record, ...]:
    records: tuple[Record, ...] = msgpack.unpackb(body, use_list=False)
    return records
