"""Keeps a client to one cluster.

A client with several addresses asks each node that it dials which cluster it is in. If that is
the first answer, or a new one, it asks all the others before it sends a call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from paxos.client.core import Core, Dial
from paxos.client.link import Connect, NodeLink
from paxos.client.route import SILENCE_S
from paxos.errors import InvalidRequest
from paxos.formats.address import Address, parse_address
from paxos.formats.client import HELLO, WELCOME
from paxos.formats.frames import FrameError, FrameReader, frame, pack, unpack
from paxos.host import Clock
from paxos.limits import MAX_REPLY_BYTES

GRACE_S = 0.04  # how long a silent address is waited for, once most have answered
TICK_S = 0.01
RECHECK_S = 2.0  # while no more than half have answered

_QUESTION = frame(HELLO) + frame(pack(["admin", 1, "status", None]))


class Identity(NamedTuple):
    """Which cluster a node says that it is in."""

    id: str
    restored_at: int


class Trust:
    """Which cluster a client takes to be its own. All its connections share this."""

    def __init__(self, timeout_s: float) -> None:
        self.patience_s = min(SILENCE_S, timeout_s / 4)
        self.cluster: Identity | None = None
        self.sure = False  # most addresses have answered for it
        self.dispute = ""  # how the addresses differed, until that is settled

    def doubt(self, found: Identity) -> str:
        """Why not to believe a minority of the addresses, while the rest are silent."""
        known = self.cluster
        if known is None or (known.id == found.id and not self.sure):
            return self.dispute
        if known.id == found.id or found.restored_at > known.restored_at:
            return ""
        return f"the addresses answer for different clusters: {found.id} now, {known.id} before"

    def guard(self, clock: Clock, connect: Connect) -> Dial:
        def dial(address: Address, core: Core) -> NodeLink:
            if len(core.route.addresses) == 1:
                return connect(address, core)
            return _CheckedLink(self, clock, connect, address, core)

        return dial


class _IdentityProbe:
    """A connection's listener until the node has said which cluster it is in."""

    def __init__(self, address: Address, connect: Connect, done: Callable[[], object]) -> None:
        self._done = done
        self.reader = FrameReader()
        self.waiting = True
        self.answer: Identity | None = None
        # Without an answer: the node's own error or refusal, or else the trouble.
        self.last_words: list[Any] = []
        self.trouble = ("", False)
        self.successor: Core | None = None
        self.link = connect(address, self)

    def connected(self) -> None:
        self.link.send(_QUESTION)

    def received(self, data: bytes) -> None:
        if self.successor is not None:
            self.successor.received(data)
            return
        try:
            payload = self.reader.next(MAX_REPLY_BYTES, data)
            while payload is not None and self.waiting:
                self._handle(unpack(payload))
                payload = self.reader.next(MAX_REPLY_BYTES)
        except FrameError as error:
            self.lost(str(error))

    def _handle(self, message: Any) -> None:
        match message:
            case ["welcome", _] | ["alive"]:
                return
            case ["results", [[1, 0, {"cluster_id": str(cluster_id)} as status]]]:
                self.answer = Identity(cluster_id, status.get("restored_at", 0))
            case ["error", int(), str()] | ["refused", _, _, str(), list()]:
                self.last_words = message
            case _:
                raise FrameError("it does not speak this protocol")
        self.waiting = False
        self._done()

    def lost(self, reason: str, silent: bool = False) -> None:
        if self.successor is not None:
            self.successor.lost(reason, silent)
        else:
            self.waiting, self.answer, self.trouble = False, None, (reason, silent)
            self._done()


class _CheckedLink:
    """A link that holds back the node's welcome until its cluster is known to be right."""

    def __init__(
        self, trust: Trust, clock: Clock, connect: Connect, address: Address, core: Core
    ) -> None:
        self._trust, self._clock, self._connect = trust, clock, connect
        self._address, self._core = address, core
        self._dialled_at = clock.now()
        self._handshake_s = self._waited_s = 0.0
        self._open = True
        self._main = _IdentityProbe(address, connect, self._greeted)
        self._questions = {address: self._main}

    def send(self, data: bytes) -> None:
        self._main.link.send(data)

    def close(self) -> None:
        self._open = False
        for question in self._questions.values():
            question.link.close()

    def _greeted(self) -> None:
        main, trust = self._main, self._trust
        self._handshake_s = self._clock.now() - self._dialled_at
        match main.answer, main.last_words:
            case None, ["error", *_]:
                self._tell(pack(main.last_words))
            case None, [_, _, _, reason, addresses]:
                for address in addresses:
                    self._core.route.add(parse_address(address))
                self._core.lost(reason)
            case None, _:
                self._core.lost(*main.trouble)
            case Identity(id), _ if trust.cluster and trust.cluster.id == id and not trust.dispute:
                self._admit()
            case _:
                self._ask_others()
                self._clock.call_later(TICK_S, self._tick)

    def _tell(self, payload: bytes) -> None:
        self._core.received(frame(payload))

    def _ask_others(self) -> None:
        for address in self._core.route.addresses:
            asked = self._questions.get(address)
            if asked is None or not (asked.waiting or asked.answer):
                self._questions[address] = _IdentityProbe(
                    address, self._connect, partial(self._heard, address)
                )

    def _heard(self, address: Address) -> None:
        self._questions[address].link.close()
        self._judge()

    def _tick(self) -> None:
        """Counts ticks, not time: if this process was held up, answers may be waiting unread."""
        if self._open and self._main.successor is None:
            self._waited_s += TICK_S
            self._core.received(b"")  # the wait is for others, so this node is not silent
            self._clock.call_later(TICK_S, self._tick)
            self._judge()

    def _judge(self) -> None:
        trust, questions = self._trust, self._questions
        answers = {address: each.answer for address, each in questions.items() if each.answer}
        admitted = self._main.successor is not None
        if len({cluster.id for cluster in answers.values()}) > 1:
            reason = f"the addresses answer for different clusters: {_named(answers)}"
            trust.dispute = reason
            if admitted:
                self._core.lost(reason)
            else:
                self._tell(pack(["error", InvalidRequest.code, reason]))
            return
        found, most = max(answers.values()), 2 * len(answers) > len(self._core.route.addresses)
        if admitted:
            trust.sure |= most
            return
        patience_s = min(GRACE_S, trust.patience_s) if most else trust.patience_s
        if self._waited_s < patience_s + 2 * self._handshake_s and any(
            question.waiting for question in questions.values()
        ):
            return
        if doubt := "" if most else trust.doubt(found):
            self._core.lost(doubt)
        else:
            trust.cluster, trust.sure, trust.dispute = found, most, ""
            self._admit()

    def _admit(self) -> None:
        main = self._main
        main.successor = self._core
        self._clock.call_later(RECHECK_S, self._recheck)
        self._core.received(frame(WELCOME) + main.reader.unread)
        self._core.route.greeted(self._handshake_s)

    def _recheck(self) -> None:
        if self._open and not self._trust.sure:
            self._ask_others()
            self._clock.call_later(RECHECK_S, self._recheck)
        elif self._open:
            for address in [each for each in self._questions if each != self._address]:
                self._questions.pop(address).link.close()


def _named(answers: dict[Address, Identity]) -> str:
    groups: dict[str, list[str]] = {}
    for address, cluster in sorted(answers.items()):
        groups.setdefault(cluster.id, []).append(str(address))
    return "; ".join(f"{', '.join(group)} for {cluster}" for cluster, group in groups.items())
