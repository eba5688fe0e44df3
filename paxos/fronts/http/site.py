"""Which requests are let in, and what answers each."""

from collections.abc import Callable
from importlib.resources import files

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from paxos import errors
from paxos.fronts.http.asking import Ask, Glances
from paxos.fronts.http.documents import Documents
from paxos.fronts.http.metrics import Metrics
from paxos.fronts.http.parameters import number
from paxos.fronts.web.channel import Refusal, Request
from paxos.fronts.web.origins import Origin
from paxos.tls import Permit, TLSError, permit_of

_STATUS = {
    errors.InvalidRequest: 400,
    errors.Forbidden: 403,
    TLSError: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Compacted: 410,
    errors.Unavailable: 503,
    errors.OutcomeUnknown: 504,
    errors.NoSpace: 507,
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
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_STATIC = {
    "/" + file.name.removesuffix("index.html"): (file.read_bytes(), f"{kind}; charset=utf-8")
    for file in (files("paxos.fronts.http") / "static").iterdir()
    if (kind := _TYPES.get(file.name.rpartition(".")[2]))
}


class Site:
    """Lets requests in, and hands each to the documents, the metrics or the status page."""

    def __init__(
        self, address: str, secure: bool, metrics: Metrics, client: Callable[[Permit], Ask] | None
    ) -> None:
        """`client` raises Unavailable while no data is served, and is None without documents."""
        self._secure, self._metrics, self._client = secure, metrics, client
        self._documents, self._glances = Documents(), Glances()
        self._origin = Origin(address, secure)

    async def answer(self, request: Request) -> None:
        request.set_headers(_INERT)
        try:
            await self._route(request)
        except Refusal as refusal:
            request.set_headers(refusal.headers)
            await request.reply_json({"error": str(refusal)}, refusal.status)
        except (errors.PaxosError, TLSError) as error:
            await request.reply_json({"error": str(error)}, _STATUS.get(type(error), 500))

    async def _route(self, request: Request) -> None:
        path = request.decoded_path()
        permit = permit_of(request.connection.transport)
        self._refuse_other_sites(request, path)
        if request.refusal:
            raise request.refusal
        if path == "/docs" or path.startswith("/docs/"):
            await self._documents.answer(request, self._ask(permit), path[len("/docs/") :])
            return
        if path not in (*_STATIC, "/health", "/metrics", "/status", "/view"):
            raise Refusal(404, "there are only /, /docs/KEY, /health, /metrics and /status")
        request.require_method("GET", "HEAD")
        if path == "/health":
            if trouble := self._metrics.trouble():
                await request.reply_json({"healthy": False, "error": trouble}, 503)
            else:
                await request.reply_json({"healthy": True} | self._metrics.warnings())
        elif path == "/metrics":
            await request.reply(generate_latest(self._metrics), CONTENT_TYPE_LATEST)
        elif path == "/status":
            [seconds, *_] = request.query().get("seconds", ["3600"])
            status = self._metrics.status(number(seconds, "seconds"))
            await request.reply_json(status | {"prefix": permit.prefix})
        elif path == "/view":
            await self._view(request, permit)
        else:
            request.set_headers(_PAGE_POLICY)
            await request.reply(*_STATIC[path])

    def _ask(self, permit: Permit) -> Ask:
        if self._client is None:
            raise Refusal(404, "this cluster runs its own state machine, not documents")
        return self._client(permit)

    async def _view(self, request: Request, permit: Permit) -> None:
        """The reads of /docs/, as the status page makes them."""
        self._ask(permit)  # It raises unless the node serves documents.
        if "consistency" in request.query():
            raise errors.InvalidRequest("/view is the status page's, and always stale; use /docs/")
        if (group := self._metrics.group) and group.machine is not None:
            ask = self._glances.asker(group, group.machine, permit, request)
            await self._documents.read(request, ask)

    def _refuse_other_sites(self, request: Request, path: str) -> None:
        self._origin.refuse_others(request, linkable=path == "/")
