"""A small HTTP client, which sends paths exactly as given."""

import http.client
import json
from contextlib import closing, contextmanager
from types import SimpleNamespace


@contextmanager
def opened(node, path, method="GET", body=None, headers=(), context=None):
    if context:
        connection = http.client.HTTPSConnection(node.http, timeout=20, context=context)
    else:
        connection = http.client.HTTPConnection(node.http, timeout=20)
    with closing(connection):
        connection.request(method, path, body, dict(headers))
        with connection.getresponse() as response:
            yield response


def fetch(*arguments, **options):
    with opened(*arguments, **options) as response:
        body = response.read()
    is_json = body and response.headers["Content-Type"] == "application/json"
    parsed = json.loads(body) if is_json else None
    return SimpleNamespace(status=response.status, headers=response.headers, body=body, json=parsed)


def events(response):
    """(id, data) for each server-sent event that has data."""
    last_id = None
    for line in response:
        field, _, value = line.decode().rstrip("\n").partition(": ")
        if field == "id":
            last_id = value
        elif field == "data":
            yield last_id, json.loads(value)
