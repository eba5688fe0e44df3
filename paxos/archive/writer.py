"""Claiming an archive for a cluster, and adding the log to it.

A segment or gap is stored before the head that counts it, and one after another. So wherever the
writer is killed, the head promises no more than there is, and the log has no hole.
"""

import secrets
import threading
import time
from collections.abc import Callable

from paxos import limits
from paxos.archive.backlog import Instant, Page
from paxos.archive.moments import in_utc
from paxos.archive.objects import (
    GAPS,
    HEAD,
    LABEL,
    LOG,
    Archive,
    Checkpoint,
    Foreign,
    Gap,
    Head,
    Label,
    Segment,
    Span,
    Unusable,
    slot_of,
)

DEFAULT_KEEP_S = 7 * 86_400.0
IDLE_HEAD_S = 30.0  # How often an idle cluster's head is brought up to date.
_MENDING = "the moments from there until the next checkpoint are missing"

Say = Callable[[str], object]


def claim(archive: Archive, applied: int, keep_s: float | None, say: Say) -> tuple[Label, Head]:
    """Take up the archive of `archive.cluster_id`, or begin one after the slot `applied`."""
    archive.store.prepare()
    try:
        label, head = archive.find(LABEL, Label), _sound_head(archive, say)
        if head is None:
            newest = max(archive.checkpoints(), default="")
            if newest:
                archive.read(newest, Checkpoint)  # To see whose it is.
                ends = (span.last for span in archive.segments(slot_of(newest)))
                applied = max(ends, default=slot_of(newest))
            head = Head(applied, None, applied, newest)
        if label is None:
            # Of two clusters that begin at once, the store lets one win.
            new = Label(secrets.token_bytes(limits.HOLD_TOKEN_BYTES), keep_s or DEFAULT_KEEP_S)
            archive.write(LABEL, new, replace=False)
            label = archive.read(LABEL, Label)
    except Foreign as error:
        raise Foreign(f"{error}; give this cluster a URL of its own") from error
    if keep_s and keep_s != label.keep_s:
        archive.write(LABEL, label := label._replace(keep_s=keep_s))
    archive.write(HEAD, head, replace=False)
    head = _sound_head(archive, lambda text: None) or head
    if head.restorable and (reached := archive.reach(head.checkpoint)) < head.slot:
        say(f"the log in {archive.url} lacks slot {reached + 1}; {_MENDING}")
        head = head._replace(unbroken_after=head.slot, complete_at=0.0)
    return label, head


def _sound_head(archive: Archive, say: Say) -> Head | None:
    try:
        return archive.find(HEAD, Head)
    except Unusable as error:
        say(f"{error}; writing it anew")
        return None


class Writer:
    def __init__(self, archive: Archive, head: Head, say: Say) -> None:
        self._archive, self._say = archive, say
        self.head = self._stored = head
        self.stored_bytes = 0
        # By the monotonic clock: every write acknowledged before then can be restored.
        self.complete_at: float | None = None
        if head.complete_at:
            self.complete_at = time.monotonic() - max(0.0, time.time() - head.complete_at)
        self._complete: Instant | None = None  # That of the latest page to have one.
        self._stored_at = 0.0
        self._segment = ""  # The name of the last that was stored.
        self._lock = threading.Lock()  # Checkpoints are added from another thread.

    def add(self, page: Page) -> None:
        """If this fails, it may be called again with the same page."""
        with self._lock:
            due = time.monotonic() - self._stored_at > IDLE_HEAD_S or not self._stored.complete_at
            writing = page.last > self._stored.slot or (due and self.head.restorable)
            if writing:
                self._look()
            head, first = self.head, self.head.slot + 1
            if page.last >= first:
                span = Span(first, page.last)
                head = head._replace(slot=page.last, lineage=page.lineage)
                if page.values is None:
                    self._archive.write(span.name(GAPS), Gap(head.complete_at))
                    head = head._replace(unbroken_after=page.last)
                    self._tell_of_gap(span)
                else:
                    values = page.values[first - page.first :]
                    self._archive.write(span.name(LOG), Segment(values, page.lineage))
                    self._segment = span.name(LOG)
            self.head, self._complete = head, page.complete or self._complete
            self._settle(writing)
            self.stored_bytes += sum(map(len, page.values or ()))

    def add_checkpoint(self, name: str) -> None:
        with self._lock:
            self._look()
            self.head = self.head._replace(checkpoint=max(name, self.head.checkpoint))
            self._settle(writing=True)

    def finish(self) -> None:
        with self._lock:
            self._look()
            self._settle(writing=True)

    def _look(self) -> None:
        """Make sure that the archive is still ours, and skip what another archiver has stored."""
        if found := _sound_head(self._archive, self._say):
            self.head = self.head.merged(found)
        else:
            self._archive.read(LABEL, Label)
        # A slow archiver sets the head back. So does a store that has lost its latest objects.
        set_back = not found or found.slot < self._stored.slot
        if set_back and self._segment and self._archive.store.get(self._segment) is None:
            self._say(f"{self._archive.missing(self._segment)}; {_MENDING}")
            self.head = self.head._replace(unbroken_after=self.head.slot)
            self._segment, self.complete_at = "", None

    def _settle(self, writing: bool) -> None:
        """The log counts as complete only once a checkpoint leads into it."""
        complete = self._complete if self.head.restorable else None
        if complete:  # Even if that is earlier than before, since a clock may have been put right.
            self.head = self.head._replace(complete_at=complete.date)
        if writing:
            self._archive.write(HEAD, self.head)
            self._stored, self._stored_at = self.head, time.monotonic()
        if complete:
            self.complete_at = complete.monotonic

    def _tell_of_gap(self, span: Span) -> None:
        date = self.head.complete_at
        self._say(
            f"gap: no node has slots {span.first} to {span.last} any more, so the moments "
            f"{f'after {in_utc(date)} and ' if date else ''}before the next checkpoint are missing"
        )
