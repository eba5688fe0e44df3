"""Watches a node's certificates: it warns before they expire, and hangs up on the revoked."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from twisted.logger import Logger

from paxos import trust
from paxos.host import Clock
from paxos.limits import MAX_EXPIRY_WARNINGS
from paxos.tls import AUTHORITY, Credentials, Files, TLSError

log = Logger()

CHECK_S = 0.5
NOTICE = timedelta(days=30)
REMINDER_S = 86_400.0


class _FarEnd(NamedTuple):
    name: str
    key: bytes
    authority_key: bytes


class CertificateWatch:
    def __init__(self, credentials: Credentials, clock: Clock) -> None:
        self._credentials, self._clock = credentials, clock
        self._open: WeakKeyDictionary[Any, _FarEnd] = WeakKeyDictionary()
        self._revoked: frozenset[bytes] = frozenset()
        self._said: set[str] = set()  # today, of our own certificates
        self._warned: set[bytes] = set()  # today, the keys of others
        self._today_ends = clock.now() + REMINDER_S
        credentials.admit = self._admit
        credentials.complain = lambda problem: log.warn("TLS {problem}", problem=problem)
        self._adopt(credentials.refresh())
        for flaw in self._files.flaws(credentials.host):
            log.warn("Others may refuse this node's certificate: {flaw}", flaw=flaw)
        self._check()

    def trouble(self) -> str | None:
        if self._key in self._revoked:
            return "this node's certificate is revoked"
        for whose, expiry in self._expiries.items():
            if expiry < datetime.now(UTC):
                return f"the {whose} certificate expired on {_date(expiry)}"
        return None

    def expiries(self) -> dict[str, datetime]:
        return self._expiries

    def renewal_refused(self) -> bool:
        return bool(self._credentials.unused)

    def _adopt(self, files: Files) -> None:
        own, *intermediates = files.chain
        self._files, self._key = files, trust.key_of(own)
        self._authority_keys = set(map(trust.key_of, files.authorities))
        above = trust.signers(own, [*intermediates, *files.authorities])
        self._expiries = {"node": own.not_valid_after_utc}
        if above:  # The folder need not hold the node's own authority.
            self._expiries["authority"] = min(each.not_valid_after_utc for each in above)

    def _check(self) -> None:
        self._clock.call_later(CHECK_S, self._check)
        self._follow_files()
        if self._clock.now() > self._today_ends:
            self._today_ends = self._clock.now() + REMINDER_S
            self._said.clear()
            self._warned.clear()
        if (trouble := self.trouble()) and self._is_news(trouble):
            log.error("Nobody can connect to this node: {trouble}", trouble=trouble)
        for whose, expiry in self._expiries.items():
            if _is_near(expiry) and self._is_news(f"{whose} {expiry}"):
                log.warn(
                    "The {whose} certificate expires on {date}: renew it",
                    whose=whose,
                    date=_date(expiry),
                )

    def _is_news(self, text: str) -> bool:
        news = text not in self._said
        self._said.add(text)
        return news

    def _follow_files(self) -> None:
        files, revoked = self._credentials.refresh(), self._credentials.revoked
        if files is self._files and revoked == self._revoked:
            return
        if files is not self._files:
            self._adopt(files)
            self._said.clear()
            expiry = _date(self._expiries["node"])
            log.info("Loaded the changed certificates; this node's is good until {at}", at=expiry)
        if revoked != self._revoked:
            self._revoked = revoked
            log.info("Loaded the revocation list; keys shut out: {count}", count=len(revoked))
        ended = set()
        for transport, far_end in list(self._open.items()):
            if transport.connected and (objection := self._objection(far_end)):
                del self._open[transport]
                transport.abortConnection()
                ended.add(objection)
        for objection in sorted(ended):
            log.warn("Ended open connections: {objection}", objection=objection)

    def _admit(self, transport: Any, certificate: trust.Certificate) -> None:
        if transport in self._open:
            return  # It is hung up on if the files turn against it.
        authority = transport.getHandle().get_verified_chain(as_cryptography=True)[-1]
        far_end = _FarEnd(trust.name_of(certificate), *map(trust.key_of, (certificate, authority)))
        self._follow_files()
        if objection := self._objection(far_end):
            raise TLSError(objection)
        self._open[transport] = far_end
        expiry = certificate.not_valid_after_utc
        room = far_end.key not in self._warned and len(self._warned) < MAX_EXPIRY_WARNINGS
        if room and _is_near(expiry):
            self._warned.add(far_end.key)
            log.warn(
                "The certificate of {name}, who has connected, expires on {date}: renew it",
                name=far_end.name,
                date=_date(expiry),
            )

    def _objection(self, far_end: _FarEnd) -> str | None:
        if far_end.key in self._revoked:
            return f"the certificate of {far_end.name} is revoked"
        if far_end.authority_key not in self._authority_keys:
            return f"the authority of {far_end.name} is no longer in {AUTHORITY}"
        return None


def _is_near(expiry: datetime) -> bool:
    return timedelta() < expiry - datetime.now(UTC) < NOTICE


def _date(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
