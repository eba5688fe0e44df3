"""Mutual TLS: a folder of three PEM files, and the role that a certificate carries.

Both ends trust only the folder's authority. The end that dials also checks the host name.
pyOpenSSL is imported late, since a blocking client has no use for it.
"""

import os
import ssl
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

T = TypeVar("T")
StrPath = str | os.PathLike[str]

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "cert.pem", "key.pem"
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
    return certificate_permit(transport.getPeerCertificate().to_cryptography())


def certificate_permit(certificate: Any) -> Permit:
    from cryptography import x509

    return Permit.from_uris(
        uri
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier)
    )


class Credentials:
    """A folder of certificates. Ask it at each connection, so that a renewal takes effect."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).absolute()
        self._loaded: dict[str, tuple[object, Any]] = {}

    def client_context(self) -> ssl.SSLContext:
        """For sockets and asyncio. Pass the host as `server_hostname`."""
        return self._fresh("client", self._load_client_context)

    def client_options(self, host: str) -> Any:
        """For Twisted's `wrapClientTLS` and `TLSMemoryBIOFactory`."""
        from twisted.internet.ssl import optionsForClientTLS

        def load() -> Any:
            options = self._load_options()
            authority = options.pop("trustRoot")
            return optionsForClientTLS(host, authority, extraCertificateOptions=options)

        return self._fresh(f"to {host}", load)

    def server_options(self) -> Any:
        from twisted.internet.ssl import CertificateOptions

        def load() -> Any:
            # curl and browsers offer protocols, and Twisted fails the handshake if none is listed.
            options = CertificateOptions(**self._load_options(), acceptableProtocols=[b"http/1.1"])
            options.getContext()
            return options

        return self._fresh("server", load)

    def check_node(self) -> None:
        """Raise TLSError unless these are fit for a node, so that it need not fail at each dial."""
        certificate = self.server_options().certificate.to_cryptography()
        role = certificate_permit(certificate).role
        if role != "node":
            raise TLSError(f"the certificate in {self.folder} has the role {role}, not node")
        if certificate.not_valid_after_utc < datetime.now(UTC):
            raise TLSError(f"the certificate in {self.folder} has expired: renew it")

    def _fresh(self, use: str, load: Callable[[], T]) -> T:
        """Load again if a file has changed. A half-finished renewal leaves the old in force."""
        seen, value = self._loaded.get(use, (None, None))
        try:
            files = [(self.folder / name).stat() for name in (AUTHORITY, CERTIFICATE, KEY)]
            version = [(file.st_ino, file.st_mtime_ns, file.st_size) for file in files]
            if version != seen:
                value = load()
                self._loaded[use] = version, value
        except (OSError, ValueError) as error:
            if value is None:
                raise TLSError(
                    f"cannot use the certificates in {self.folder}: {error}; it needs "
                    f"{AUTHORITY}, {CERTIFICATE} and {KEY}, as `paxos certs` makes them"
                ) from None
        return value  # type: ignore[no-any-return]

    def _load_client_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(self.folder / AUTHORITY)
        context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY, password="")
        return context

    def _load_options(self) -> dict[str, Any]:
        from cryptography import x509
        from OpenSSL import crypto
        from twisted.internet.ssl import Certificate, TLSVersion, trustRootFromCertificates

        def read(name: str) -> list[crypto.X509]:
            found = x509.load_pem_x509_certificates((self.folder / name).read_bytes())
            return [crypto.X509.from_cryptography(each) for each in found]

        self._load_client_context()  # refuses a key that is not the certificate's
        certificate, *chain = read(CERTIFICATE)
        return {
            "certificate": certificate,
            "extraCertChain": chain,
            "privateKey": crypto.load_privatekey(
                crypto.FILETYPE_PEM, (self.folder / KEY).read_bytes()
            ),
            "trustRoot": trustRootFromCertificates([Certificate(c) for c in read(AUTHORITY)]),
            "raiseMinimumTo": TLSVersion.TLSv1_3,
        }
