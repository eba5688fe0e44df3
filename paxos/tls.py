"""Mutual TLS: a folder of PEM files, and the role that a certificate carries.

Both ends trust only the folder's authority. The end that dials also checks the host name.
pyOpenSSL and `trust` are imported late, since a blocking client seldom has a use for them.
"""

import logging
import os
import ssl
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import quote, unquote

from paxos.limits import MAX_REVOKED_BYTES

StrPath = str | os.PathLike[str]

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "cert.pem", "key.pem"
REVOKED = "revoked.pem"
ROLES = ("node", "admin", "writer", "reader")


class TLSError(Exception):
    """The certificates cannot be used. The message says why."""


class Permit(NamedTuple):
    """What a connection may do. In a certificate it is the URI `paxos:ROLE[:PREFIX]`."""

    role: str
    prefix: str = ""

    @property
    def uri(self) -> str:
        return f"paxos:{self.role}" + (f":{quote(self.prefix)}" if self.prefix else "")

    @classmethod
    def from_uris(cls, uris: Iterable[str]) -> "Permit":
        ours = [uri.removeprefix("paxos:") for uri in uris if uri.startswith("paxos:")]
        if len(ours) != 1:
            raise TLSError(
                "the certificate must name exactly one role, as a URI such as paxos:reader"
            )
        role, _, prefix = ours[0].partition(":")
        if role not in ROLES:
            raise TLSError(f"the certificate's role {role!r} is not one of {', '.join(ROLES)}")
        if prefix and role not in ("writer", "reader"):
            raise TLSError("only a writer or a reader can be confined to a prefix")
        try:
            return cls(role, unquote(prefix, errors="strict"))
        except UnicodeDecodeError:
            raise TLSError("the certificate's prefix is not UTF-8") from None


UNRESTRICTED = Permit("node")


def permit_of(transport: Any) -> Permit:
    """The permit of a Twisted transport's far end, once it has sent data. May raise TLSError."""
    if not hasattr(transport, "getPeerCertificate"):
        return UNRESTRICTED  # plain TCP, which a node accepts on loopback only
    certificate = transport.getPeerCertificate().to_cryptography()
    transport.credentials.admit(transport, certificate)
    return certificate_permit(certificate)


def certificate_permit(certificate: Any) -> Permit:
    from paxos import trust

    return Permit.from_uris(trust.uris_of(certificate))


def read_revoked(path: Path) -> list[Any]:
    """The certificates that a list shuts out. Raises OSError or ValueError."""
    try:
        with path.open("rb") as file:
            pem = file.read(MAX_REVOKED_BYTES + 1)
    except FileNotFoundError:
        return []
    if len(pem) > MAX_REVOKED_BYTES:
        raise ValueError(f"{REVOKED} is over {MAX_REVOKED_BYTES:,} bytes")
    return _parse(REVOKED, pem) if pem.strip() else []


class Credentials:
    """A folder of certificates. Ask it at each connection, so that a renewal takes effect."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).absolute()
        self.revoked: frozenset[bytes] = frozenset()  # public keys
        self.unused: dict[str, str] = {}  # why the files on disk are not the ones in force
        self.complain: Callable[[str], object] = logging.getLogger("paxos.tls").warning
        # Is given each transport with its far end's certificate, and may raise TLSError.
        self.admit: Callable[[Any, Any], object] = lambda transport, certificate: None
        self.host: str | None = None  # a node's own
        self._files: Files | None = None
        self._versions: dict[str, object] = {}

    def client_context(self) -> ssl.SSLContext:
        """For sockets and asyncio. Pass the host as `server_hostname`."""
        return self.refresh().context

    def client_options(self, host: str) -> Any:
        """For Twisted's `wrapClientTLS` and `TLSMemoryBIOFactory`."""
        return _Connections(self, self.refresh().client_options(host))

    def server_options(self, http2: bool = False) -> Any:
        files = self.refresh()
        return _Connections(self, files.http2_options if http2 else files.server_options)

    def check_node(self, host: str | None = None) -> None:
        """Raise TLSError unless these are fit for a node, so that it need not fail at each dial.

        From now on a renewal must also be a node's, and list `host` if this certificate does.
        """
        from paxos import trust

        self.host = host or ""
        certificate = self.refresh().chain[0]
        role = certificate_permit(certificate).role
        if role != "node":
            raise TLSError(f"the certificate in {self.folder} has the role {role}, not node")
        if certificate.not_valid_after_utc < datetime.now(UTC):
            raise TLSError(f"the certificate in {self.folder} has expired: renew it")
        if trust.key_of(certificate) in self.revoked:
            raise TLSError(f"the certificate in {self.folder} is revoked: issue a new one")

    def check_server(self, certificate: Any) -> None:
        """Refuse a node that we dialled, if it is revoked."""
        if self.revoked:
            from paxos import trust

            if trust.key_of(certificate) in self.revoked:
                raise ssl.SSLCertVerificationError(1, "the node's certificate is revoked")

    def refresh(self) -> "Files":
        """Load what has changed. What does not fit leaves the old in force."""
        # Apart, so that a faulty renewal cannot hold up a revocation.
        self._load("revocation list", self._load_revoked, REVOKED)
        self._load("certificates", self._load_files, AUTHORITY, CERTIFICATE, KEY)
        return cast(Files, self._files)

    def _load(self, what: str, load: Callable[[], None], *names: str) -> None:
        try:
            version = [_version(self.folder / name) for name in names]
            if version != self._versions.get(what):
                load()
                self._versions[what] = version
            self.unused.pop(what, None)
        except Exception as error:  # Three libraries read these files, each with its own errors.
            problem = f"cannot use the {what} in {self.folder}: {error}"
            if self._files is None:
                needs = (
                    f"; it needs {AUTHORITY}, {CERTIFICATE} and {KEY}, as `paxos certs` makes them"
                )
                raise TLSError(problem + ("" if REVOKED in names else needs)) from None
            if self.unused.get(what) != problem:
                self.unused[what] = problem
                self.complain(f"{problem}; keeping what was loaded before")

    def _load_revoked(self) -> None:
        path = self.folder / REVOKED
        if listed := read_revoked(path):
            from paxos import trust

            self.revoked = frozenset(map(trust.key_of, listed))
        elif self.revoked and path.exists():  # A copy empties the file first.
            raise ValueError(f"{REVOKED} is empty; remove it to let every certificate back in")
        else:
            self.revoked = frozenset()

    def _load_files(self) -> None:
        new = Files(self.folder, self.check_server)
        if self.host is not None:
            new.server_options.getContext()
        if self._files is not None:
            # A flaw that the old one shares may be by design, such as an authority for each end.
            known = self._files.flaws(self.host)
            if flaws := [flaw for flaw in new.flaws(self.host) if flaw not in known]:
                raise ValueError(f"{CERTIFICATE} does not fit: {', and '.join(flaws)}")
        self._files = new


class Files:
    """An authority, a certificate and its key, as they were read at one time."""

    def __init__(self, folder: Path, check_server: Callable[[bytes], None]) -> None:
        self._pem = {name: (folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)}
        self._to_hosts: dict[str, Any] = {}
        self.context = context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.sslsocket_class = _checking(ssl.SSLSocket, check_server)
        context.sslobject_class = _checking(ssl.SSLObject, check_server)
        try:
            context.load_verify_locations(folder / AUTHORITY)
        except ssl.SSLError:
            raise ValueError(f"{AUTHORITY} is not a whole list of PEM certificates") from None
        try:
            context.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
        except ssl.SSLError as error:
            raise ValueError(
                f"{CERTIFICATE} and {KEY} are not a certificate and its unencrypted key "
                f"({error.reason or 'not PEM'})"
            ) from None

    @cached_property
    def chain(self) -> list[Any]:
        return _parse(CERTIFICATE, self._pem[CERTIFICATE])

    @cached_property
    def authorities(self) -> list[Any]:
        return _parse(AUTHORITY, self._pem[AUTHORITY])

    def flaws(self, host: str | None) -> list[str]:
        from paxos import trust

        as_node = [] if host is None else trust.node_flaws(self.chain[0], host)
        return trust.flaws(self.chain, self.authorities) + as_node

    def client_options(self, host: str) -> Any:
        from twisted.internet.ssl import optionsForClientTLS

        def load() -> Any:
            options = self._load_options()
            authority = options.pop("trustRoot")
            return optionsForClientTLS(host, authority, extraCertificateOptions=options)

        if host not in self._to_hosts:
            self._to_hosts[host] = load()
        return self._to_hosts[host]

    @cached_property
    def server_options(self) -> Any:
        from twisted.internet.ssl import CertificateOptions

        # curl and browsers offer protocols, and Twisted fails the handshake if none is listed.
        return CertificateOptions(**self._load_options(), acceptableProtocols=[b"http/1.1"])

    @cached_property
    def http2_options(self) -> Any:
        from twisted.internet.ssl import CertificateOptions

        # gRPC offers only HTTP/2. Those who offer both are given the first, since they want JSON.
        return CertificateOptions(**self._load_options(), acceptableProtocols=[b"http/1.1", b"h2"])

    def _load_options(self) -> dict[str, Any]:
        from OpenSSL import crypto
        from twisted.internet.ssl import Certificate, TLSVersion, trustRootFromCertificates

        certificate, *chain = map(crypto.X509.from_cryptography, self.chain)
        roots = [Certificate(crypto.X509.from_cryptography(each)) for each in self.authorities]
        return {
            "certificate": certificate,
            "extraCertChain": chain,
            "privateKey": crypto.load_privatekey(crypto.FILETYPE_PEM, self._pem[KEY], b""),
            "trustRoot": trustRootFromCertificates(roots),
            "raiseMinimumTo": TLSVersion.TLSv1_3,
        }


class _Connections:
    """Makes Twisted's TLS connections, each knowing the credentials that `permit_of` asks."""

    def __init__(self, credentials: Credentials, options: Any) -> None:
        from zope.interface import directlyProvides, providedBy

        self._credentials, self._options = credentials, options
        directlyProvides(self, providedBy(options))

    def serverConnectionForTLS(self, transport: Any) -> Any:
        transport.credentials = self._credentials
        return self._options.serverConnectionForTLS(transport)

    def clientConnectionForTLS(self, transport: Any) -> Any:
        from OpenSSL import SSL
        from twisted.python.failure import Failure

        def progressed(connection: Any, where: int, result: int) -> None:
            if where & SSL.SSL_CB_HANDSHAKE_DONE:
                try:
                    self._credentials.check_server(
                        connection.get_peer_certificate(as_cryptography=True)
                    )
                except ssl.SSLError as error:
                    transport.failVerification(Failure(error))

        transport.credentials = self._credentials
        connection = self._options.clientConnectionForTLS(transport)
        connection.set_info_callback(progressed)
        return connection


def _checking(base: Any, check: Callable[[bytes], None]) -> Any:
    """`ssl` has no callback for a handshake, but lets a context name its own classes."""

    class Checking(base):  # type: ignore[misc]
        def do_handshake(self, *arguments: Any) -> None:
            super().do_handshake(*arguments)
            check(self.getpeercert(binary_form=True))

    return Checking


def _parse(name: str, pem: bytes) -> list[Any]:
    from paxos import trust

    try:
        return trust.parse(pem)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def _version(path: Path) -> object:
    try:
        file = path.stat()
    except FileNotFoundError:
        return None
    return file.st_ino, file.st_mtime_ns, file.st_ctime_ns, file.st_size
