"""Every use of ngh2, which binds libnghttp2. setup.cfg caps its version, since it is young.

A session does no I/O: it takes bytes and gives events, and takes answers and gives bytes.
"""

from contextlib import suppress

import ngh2
from ngh2 import Connection as Session
from ngh2 import ConnectionClosed, DataReceived, RequestReceived, StreamClosed, TrailersReceived
from ngh2 import NGH2Error as Http2Error

from paxos import limits

__all__ = [
    "PREFACE",
    "STREAM_WINDOW_BYTES",
    "ConnectionClosed",
    "DataReceived",
    "Http2Error",
    "RequestReceived",
    "Session",
    "StreamClosed",
    "TrailersReceived",
    "open_session",
    "takes_request",
]

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_NO_SETTINGS = b"\0\0\0\4\0\0\0\0\0"
STREAM_WINDOW_BYTES = 65_535  # HTTP/2's default
# Streams are held back one by one, and together must never fill the connection's window. That is
# reopened only when half of it has been consumed.
_CONNECTION_WINDOW_BYTES = 4 * limits.MAX_ETCD_STREAMS * STREAM_WINDOW_BYTES

_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    # A client resets each call whose deadline passes, and in an outage they all do at once.
    stream_reset_rate_limit=(10 * limits.MAX_ETCD_RESETS_PER_S, limits.MAX_ETCD_RESETS_PER_S),
    max_inbound_header_list_size=limits.MAX_HTTP_HEAD_BYTES,
    max_inbound_header_count=limits.MAX_HTTP_HEADERS,
)


def open_session() -> Session:
    """It answers pings and settings by itself."""
    session = Session(ngh2.Role.SERVER, _CONFIGURATION)
    session.initiate_connection(
        {
            ngh2.Setting.MAX_CONCURRENT_STREAMS: limits.MAX_ETCD_STREAMS,
            ngh2.Setting.MAX_HEADER_LIST_SIZE: limits.MAX_HTTP_HEAD_BYTES,
        }
    )
    session.set_local_window_size(_CONNECTION_WINDOW_BYTES)
    return session


def takes_request(frame: bytes) -> bool:
    """Whether a session would take these HEADERS as its first."""
    session = open_session()
    with suppress(Http2Error):
        session.receive_data(PREFACE + _NO_SETTINGS + frame)
    return any(isinstance(event, RequestReceived) for event in session.events())
