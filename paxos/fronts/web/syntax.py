"""What RFC 9112 asks of a request's first line and headers, beyond what Twisted checks."""

import re
from collections.abc import Iterable

from twisted.web.http_headers import Headers

_LINE = re.compile(rb"([^ ]+) ([^ ]+) HTTP/([0-9])\.([0-9])")
_ABSOLUTE = re.compile(rb"https?://([^/?]*)/?(.*)", re.IGNORECASE)
_HOST = re.compile(rb"(\[[0-9A-Za-z:.%_~-]+\]|[\w.~%!$&'()*+,;=-]*)(:[0-9]*)?")


class Refusal(Exception):
    """An error that is answered with its own HTTP status."""

    def __init__(self, status: int, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or {}


def request_line(line: bytes) -> tuple[bytes, bytes | None]:
    """The line as Twisted takes it, and the host if the target is a whole URL."""
    if not (parts := _LINE.fullmatch(line)):
        raise Refusal(400, "a request begins METHOD PATH HTTP/1.1, with the path percent-encoded")
    method, target, major, minor = parts.groups()
    if major != b"1":
        raise Refusal(505, "this port speaks HTTP/1.1 and HTTP/1.0")
    host = None
    if url := _ABSOLUTE.fullmatch(target):
        host, target = url[1], b"/" + url[2]
        if not (named := _HOST.fullmatch(host)) or not named[1]:
            raise Refusal(400, "a URL names a host, and no user")
    elif not target.startswith(b"/") and method != b"CONNECT" and line[:10] != b"OPTIONS * ":
        raise Refusal(400, "a path begins with /")
    return b"%s %s HTTP/1.%s" % (method, target, min(minor, b"1")), host


def check_framing(line: bytes, is_old: bool) -> None:
    """Check one header. A proxy must not be able to disagree with us on where the body ends."""
    name, _, value = line.lower().partition(b":")
    if name != b"transfer-encoding":
        return
    codings = elements([value])
    if is_old or codings[-1:] != [b"chunked"]:
        raise Refusal(400, "a Transfer-Encoding needs HTTP/1.1, and must end with chunked")
    if len(codings) > 1:
        raise Refusal(501, "the only Transfer-Encoding here is chunked")


def check_headers(headers: Headers, is_old: bool) -> None:
    hosts = headers.getRawHeaders(b"Host", [])
    if len(hosts) > 1 or not (hosts or is_old) or not all(map(_HOST.fullmatch, hosts)):
        raise Refusal(400, "a request needs one Host header, as HOST or HOST:PORT")
    if set(elements(headers.getRawHeaders(b"Expect", []))) - {b"100-continue"}:
        raise Refusal(417, "the only Expect here is 100-continue")


def elements(values: Iterable[bytes]) -> list[bytes]:
    """The words of a header that is a list. Empty ones do not count."""
    words = (word.strip(b" \t") for word in b",".join(values).lower().split(b","))
    return [word for word in words if word]
