"""Twisted's endpoint for one address of a host, with TLS if there are certificates."""

from typing import Any

from twisted.internet.endpoints import TCP4ClientEndpoint, TCP6ClientEndpoint, wrapClientTLS

from paxos.formats.address import Address
from paxos.net.internals import tls_options_for
from paxos.net.lookup import certified_as
from paxos.tls import Credentials


def endpoint_for(
    reactor: Any, host: str, number: Address, credentials: Credentials | None, timeout_s: float = 30
) -> Any:
    """The certificate must list `host`, whichever of its addresses `number` is."""
    kind: Any = TCP6ClientEndpoint if ":" in number.host else TCP4ClientEndpoint
    endpoint = kind(reactor, number.host, number.port, timeout_s)
    if credentials is None:
        return endpoint
    return wrapClientTLS(tls_options_for(certified_as(host), credentials.client_options), endpoint)
