"""RFC 9110 and RFC 9112, and a real proxy."""

import json
import shutil
import socket
import subprocess
from contextlib import suppress
from email.utils import parsedate_to_datetime
from types import SimpleNamespace

import pytest

from support.ports import free_address, split
from support.waiting import wait_until
from support.web import events, fetch, opened

HOST = b"Host: localhost\r\n"
GET = b"GET /health HTTP/1.1\r\n" + HOST
PUT = b"PUT /docs/malformed HTTP/1.1\r\n" + HOST
CHUNKED = b"Transfer-Encoding: chunked\r\n"
PATHS = ["/", "/page.css", "/health", "/docs/fixed", "/docs/?prefix=fixed", "/docs/fixed?history"]


@pytest.fixture(scope="module")
def node(site):
    fetch(site["a"], "/docs/fixed", "PUT", b"0123456789")
    return site["a"]


def exchange(node, data):
    """All that the node sends before it hangs up."""
    with socket.create_connection(split(node.http), 5) as raw:
        raw.sendall(data)
        return raw.makefile("rb").read()


def test_only_a_put_that_creates_is_201(node):
    methods = "PUT", "PUT", "DELETE", "PUT"
    assert [fetch(node, "/docs/new", each, b"x").status for each in methods] == [201, 200, 200, 201]


@pytest.mark.parametrize("path", [*PATHS, "/docs/absent", "/absent"])
def test_head_is_get_without_the_body(node, path):
    got, head = (fetch(node, path, method) for method in ("GET", "HEAD"))
    for answer in got, head:
        assert parsedate_to_datetime(answer.headers["Date"])
        del answer.headers["Date"]
    assert (head.status, head.headers.items()) == (got.status, got.headers.items())
    assert exchange(node, b"HEAD %s HTTP/1.0\r\n\r\n" % path.encode()).endswith(b"\r\n\r\n")


def test_head_of_a_watch_ends(node):
    answer = exchange(node, b"HEAD /docs/?watch HTTP/1.1\r\n" + HOST + b"Connection: close\r\n\r\n")
    assert b"text/event-stream" in answer and answer.endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("*", "GET, HEAD, POST, PUT, DELETE, OPTIONS"),
        ("/docs/fixed?increment", "POST, OPTIONS"),
        ("/docs/?prefix=a", "GET, HEAD, DELETE, OPTIONS"),
        ("/docs/fixed", "GET, HEAD, PUT, DELETE, OPTIONS"),
        ("/docs/", "GET, HEAD, OPTIONS"),
        ("/metrics", "GET, HEAD, OPTIONS"),
    ],
)
def test_the_allowed_methods_are_named(node, path, allowed):
    statuses = {"OPTIONS": 204} | ({} if path == "*" else {"PATCH": 405, "get": 501})
    for method, status in statuses.items():
        answer = fetch(node, path, method)
        assert (answer.status, answer.headers["Allow"]) == (status, allowed)


def test_lists_of_etags(node):
    etag = fetch(node, "/docs/fixed").headers["ETag"]
    for text, status in {
        f'"0", ,{etag},': 304,
        f'"a,b",{etag}': 304,
        '"1,2"': 200,
        "": 200,
    }.items():
        answer = fetch(node, "/docs/fixed", headers={"If-None-Match": text})
        assert (answer.status, answer.headers["ETag"]) == (status, etag)
        assert answer.headers["Date"]
    assert fetch(node, "/docs/fixed", "PUT", b"", {"If-None-Match": ""}).status == 400


@pytest.mark.parametrize("path", [*PATHS, "/docs/?watch"])
def test_conditions_hold_on_every_path(node, path):
    cases = [("If-Match", '"x"', 412), ("If-Match", "*", 200), ("If-None-Match", "*", 304)]
    for name, value, status in [*cases, ("If-None-Match", '"None"', 200)]:
        assert fetch(node, path, "HEAD", headers={name: value}).status == status


@pytest.mark.parametrize(
    ("asked", "status", "content_range", "body"),
    [
        ("bytes=2-4", 206, "bytes 2-4/10", b"234"),
        ("bytes=0-0", 206, "bytes 0-0/10", b"0"),
        ("bytes=8-", 206, "bytes 8-9/10", b"89"),
        ("bytes=8-99", 206, "bytes 8-9/10", b"89"),
        ("bytes=-3", 206, "bytes 7-9/10", b"789"),
        ("bytes=-99", 206, "bytes 0-9/10", b"0123456789"),
        ("bytes=10-", 416, "bytes */10", b"10 bytes"),
        ("bytes=-0", 416, "bytes */10", b"10 bytes"),
        *[(each, 200, None, b"0123456789") for each in ("bytes=4-2", "bytes=0-1,4-5", "rows=1-")],
    ],
)
def test_ranges(node, asked, status, content_range, body):
    answer = fetch(node, "/docs/fixed", headers={"Range": asked})
    assert (answer.status, answer.headers["Content-Range"]) == (status, content_range)
    assert body in answer.body if status == 416 else body == answer.body


def test_a_range_is_never_of_another_revision(node):
    etag = fetch(node, "/docs/fixed").headers["ETag"]
    for given, status in (etag, 206), (f"W/{etag}", 200), ('"0"', 200):
        headers = {"Range": "bytes=1-", "If-Range": given}
        assert fetch(node, "/docs/fixed", headers=headers).status == status


def test_a_put_is_whole_and_uncompressed(node):
    def put(name, value):
        return fetch(node, "/docs/whole", "PUT", b"x", {name: value})

    assert put("Content-Range", "bytes 0-0/2").status == 400
    refused = put("Content-Encoding", "gzip")
    assert (refused.status, refused.headers["Accept-Encoding"]) == (415, "identity")
    assert put("Content-Encoding", "identity").status == 201


def test_a_url_as_the_target_overrides_the_host(node):
    assert fetch(node, "HTTP://localhost/docs/fixed", headers={"Host": "x.test"}).status == 200
    assert fetch(node, "http://x.test/docs/fixed", headers={"Host": "localhost"}).status == 403
    assert b"<html" in fetch(node, "http://localhost").body


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (b"GET /health HTTP/1.1\r\n\r\n", 400, "Host"),
        (GET + HOST + b"\r\n", 400, "Host"),
        (b"GET /health HTTP/1.1\r\nHost: x@localhost\r\n\r\n", 400, "Host"),
        (b"GET http://x@localhost/ HTTP/1.1\r\n" + HOST + b"\r\n", 400, "no user"),
        (b"GET health HTTP/1.1\r\n" + HOST + b"\r\n", 400, "begins with /"),
        (b"GET /a b HTTP/1.1\r\n" + HOST + b"\r\n", 400, "percent-encoded"),
        (b"GET /\xff HTTP/1.1\r\n" + HOST + b"\r\n", 400, "percent-encoded"),
        (b"\r\n" * 100, 400, "begins"),
        (b"GET / HTTP/2.0\r\n\r\n", 505, "HTTP/1.1"),
        (b"GET /" + b"x" * 300_000, 414, "16,384"),
        (GET + b"X: %s\r\n" % (b"x" * 9000) * 2, 431, "16,384"),
        (GET + b"X: x\r\n" * 600, 431, "500"),
        (PUT + b"Name : x\r\nX: y\r\n\r\n", 400, "'Name '"),
        (PUT + b"Expect: more\r\n\r\n", 417, "100-continue"),
        (PUT + b"Content-Length: -1\r\n\r\n", 400, "Content-Length"),
        (PUT + b"Content-Length: 5\r\n" + CHUNKED + b"\r\n0\r\n\r\n", 400, "second length"),
        (PUT + b"Transfer-Encoding: identity\r\n\r\n", 400, "chunked"),
        (PUT + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501, "chunked"),
        (PUT.replace(b"1.1", b"1.0") + CHUNKED + b"\r\n0\r\n\r\n", 400, "HTTP/1.1"),
        (PUT + CHUNKED + b"\r\nzz\r\n", 400, "chunks"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_malformed_request_is_told_why_and_ends_the_connection(node, sent, status, cause):
    head, _, body = exchange(node, sent + PUT + b"\r\n").partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status) and b"\r\nDate: " in head
    assert cause in json.loads(body)["error"]
    assert fetch(node, "/docs/malformed").status == 404


def test_pipelined_requests_are_answered_in_order_until_one_says_close(node):
    sent = [
        b"\r\nPUT /docs/piped HTTP/1.1\r\n"
        + HOST
        + CHUNKED
        + b"\r\n2;x=y\r\nab\r\n0\r\nT: 1\r\n\r\n",
        b"\r\nGET /docs/piped HTTP/1.2\r\n" + HOST + b"Connection: close, TE\r\n\r\n",
        b"DELETE /docs/piped HTTP/1.1\r\n" + HOST + b"\r\n",
    ]
    answers = exchange(node, b"".join(sent))
    assert answers.startswith(b"HTTP/1.1 201 ") and answers.endswith(b"\r\n\r\nab")
    assert fetch(node, "/docs/piped").status == 200


NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    server {{ listen {proxy}; location / {{ proxy_pass http://{node}; }} }}
}}
"""


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
def test_a_watch_gets_through_nginx(node, tmp_path):
    proxy = SimpleNamespace(http=free_address())
    (tmp_path / "nginx.conf").write_text(NGINX.format(proxy=proxy.http, node=node.http))

    def is_up():
        with suppress(ConnectionError):
            return fetch(proxy, "/health").status == 200

    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(is_up, "nginx")
            with opened(proxy, "/docs/proxied?watch") as watch:
                for value in "one", "two":
                    fetch(proxy, "/docs/proxied", "PUT", value)
                    assert next(events(watch))[1]["value"] == value
        finally:
            nginx.kill()
