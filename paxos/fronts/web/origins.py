"""Any page that a browser shows can reach loopback, and use the browser's certificate."""

import ipaddress
from urllib.parse import urlsplit

from paxos.formats.address import parse_address
from paxos.fronts.web.channel import Refusal, Request


class Origin:
    """The site at one port, which other sites' pages may not use."""

    def __init__(self, address: str, secure: bool) -> None:
        self._secure = secure
        self._names = {"localhost", parse_address(address).host.lower()}

    def refuse_others(self, request: Request, linkable: bool = False) -> None:
        """Another site may link to what is `linkable`."""
        host, secure = request.header("Host"), self._secure
        # A site can point its own name at loopback. Under TLS, our certificate lacks that name.
        if not secure and host is not None and not self._is_local(host):
            raise Refusal(403, "without TLS, the Host must be localhost or a loopback address")
        own = f"{'https' if secure else 'http'}://{host}"
        foreign = request.header("Origin") not in (None, own)
        foreign |= request.header("Sec-Fetch-Site") not in (None, "none", "same-origin")
        following_link = linkable and request.header("Sec-Fetch-Mode") == "navigate"
        if foreign and not following_link:
            raise Refusal(403, "requests made by another site are refused")

    def _is_local(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False
