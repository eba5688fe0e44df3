"""Which requests are let in, and what answers each."""

from __future__ import annotations

import ipaddress
from importlib.resources import files
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST

from paxos import errors
from paxos.documents.store import DocumentStore
from paxos.formats.address import parse_address
from paxos.fronts.http.channel import Refusal, Request, Server
from paxos.fronts.http.documents import Documents
from paxos.fronts.http.exchange import header, method_of, path_of, reply, reply_json, set_headers
from paxos.fronts.http.metrics import Metrics
from paxos.tls import TLSError, permit_of

if TYPE_CHECKING:
    from paxos.node.node import Node

_STATUS = {
    errors.InvalidRequest: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Compacted: 410,
    errors.Unavailable: 503,
    errors.OutcomeUnknown: 504,
}
# Whatever a document holds, a browser will not run it, frame it or hand it to another site.
_INERT = {
    "Content-Security-Policy": "default-src 'none'; sandbox; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_PAGE_POLICY = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
}
_STATIC = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


def make_site(node: Node) -> Server:
    return Server(node.clock, Site(node).answer)


class Site:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._metrics = Metrics(node)
        self._documents = Documents()
        self._names = {"localhost"}
        if node.config.http is not None:
            self._names.add(parse_address(node.config.http).host.lower())
        folder = files("paxos.fronts.http") / "static"
        self._static = {
            path: ((folder / name).read_bytes(), f"{kind}; charset=utf-8")
            for path, (name, kind) in _STATIC.items()
        }

    async def answer(self, request: Request) -> None:
        set_headers(request, _INERT)
        try:
            await self._route(request)
        except Refusal as refusal:
            await reply_json(request, {"error": str(refusal)}, refusal.status, refusal.headers)
        except TLSError as error:
            await reply_json(request, {"error": str(error)}, 403)
        except errors.PaxosError as error:
            await reply_json(request, {"error": str(error)}, _STATUS.get(type(error), 500))

    async def _route(self, request: Request) -> None:
        node, path = self._node, path_of(request)
        permit = permit_of(request.connection.transport)
        self._refuse_other_sites(request, path)
        if request.refusal:
            raise request.refusal
        if path == "/docs" or path.startswith("/docs/"):
            if not isinstance(node.machine, DocumentStore):
                raise Refusal(404, "this cluster runs its own state machine, not documents")
            if node.server is None or node.server.replica.refusal:
                refusal = node.replica and node.replica.refusal
                raise errors.Unavailable(refusal or node.absence)
            key = path[len("/docs/") :]
            await self._documents.answer(request, node.server.client(permit), key)
            return
        if path not in (*self._static, "/health", "/metrics", "/status"):
            raise Refusal(404, "there are only /, /docs/KEY, /health, /metrics and /status")
        method_of(request, "GET", "HEAD")
        if path == "/health":
            if trouble := self._metrics.trouble():
                await reply_json(request, {"healthy": False, "error": trouble}, 503)
            else:
                await reply_json(request, {"healthy": True})
        elif path == "/metrics":
            await reply(request, self._metrics.exposition(), CONTENT_TYPE_LATEST)
        elif path == "/status":
            await reply_json(request, self._metrics.status() | {"prefix": permit.prefix})
        else:
            await reply(request, *self._static[path], headers=_PAGE_POLICY)

    def _refuse_other_sites(self, request: Request, path: str) -> None:
        """A browser lends its place on loopback, and its certificate, to any page that it shows."""
        host = header(request, "Host")
        secure = self._node.config.tls_dir is not None
        # A site can point its own name at loopback. Under TLS, our certificate lacks that name.
        if not secure and host is not None and not self._is_local(host):
            raise Refusal(403, "without TLS, the Host must be localhost or a loopback address")
        own = f"{'https' if secure else 'http'}://{host}"
        foreign = header(request, "Origin") not in (None, own)
        foreign |= header(request, "Sec-Fetch-Site") not in (None, "none", "same-origin")
        following_link = path == "/" and header(request, "Sec-Fetch-Mode") == "navigate"
        if foreign and not following_link:
            raise Refusal(403, "requests made by another site are refused")

    def _is_local(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False
