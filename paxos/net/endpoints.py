"""Twisted's endpoint for one address of a host, with TLS if there are certificates."""

from typing import Any

import idna
from OpenSSL import SSL
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname
from twisted.internet.endpoints import TCP4ClientEndpoint, TCP6ClientEndpoint, wrapClientTLS
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from twisted.python.failure import Failure
from zope.interface import implementer

from paxos.formats.address import Address
from paxos.net.lookup import certified_as, is_number
from paxos.tls import Credentials


def endpoint_for(
    reactor: Any, host: str, number: Address, credentials: Credentials | None, timeout_s: float = 30
) -> Any:
    """The certificate must list `host`, whichever of its addresses `number` is."""
    kind: Any = TCP6ClientEndpoint if ":" in number.host else TCP4ClientEndpoint
    endpoint = kind(reactor, number.host, number.port, timeout_s)
    if credentials is None:
        return endpoint
    host = certified_as(host)
    try:
        if not is_number(host):
            idna.encode(host)
    except UnicodeError:
        return wrapClientTLS(_AnyName(credentials, host), endpoint)
    return wrapClientTLS(credentials.client_options(host), endpoint)


@implementer(IOpenSSLClientConnectionCreator)
class _AnyName:
    """Twisted refuses a name that breaks the rules of IDNA, as one with an underscore does.

    So it makes the connection for a stand-in, and we put in the same check for the real name.
    """

    def __init__(self, credentials: Credentials, host: str) -> None:
        self._options, self._host = credentials.client_options("stand-in.invalid"), host

    def clientConnectionForTLS(self, tlsProtocol: Any) -> Any:
        def verify(connection: Any, certificate: Any, error: int, depth: int, ok: int) -> bool:
            if depth == 0:
                try:
                    verify_certificate_hostname(certificate.to_cryptography(), self._host)
                except (CertificateError, VerificationError):
                    tlsProtocol.failVerification(Failure())
                    return False
            return bool(ok)

        connection = self._options.clientConnectionForTLS(tlsProtocol)
        connection.set_tlsext_host_name(self._host.encode())
        connection.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT, verify)
        return connection
