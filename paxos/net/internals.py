"""Every use of Twisted's private names. setup.cfg caps its version, since they may change.

Most serve to write to a transport at once. Left to itself, it waits a turn of the loop or two.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from twisted.internet import tcp
from twisted.protocols.policies import ProtocolWrapper
from twisted.protocols.tls import TLSMemoryBIOProtocol

_LARGE_BYTES = 2**20


def tcp_under(transport: Any) -> Any:
    """None if there is no socket: in the simulator, or within one process."""
    while isinstance(transport, ProtocolWrapper):
        transport = transport.transport
    return transport if isinstance(transport, tcp.Connection) else None


def backlog(connection: Any) -> int:
    """The bytes that the operating system has yet to take. Twisted has no public way to ask."""
    return len(connection.dataBuffer) - connection.offset + connection._tempDataLen  # type: ignore[no-any-return]


def prompt_writer(transport: Any) -> Callable[[bytes], object]:
    """Use this in place of `transport.write` from now on, or writes may change places."""
    if (connection := tcp_under(transport)) is not None:
        connection.setTcpNoDelay(True)
        # On the connection itself, since that is where TLS puts its records.
        connection.write = partial(_write, connection, connection.getHandle().send)
    if isinstance(transport, TLSMemoryBIOProtocol):
        return partial(TLSMemoryBIOProtocol.write, transport)  # its subclass gathers small writes
    write: Callable[[bytes], object] = transport.write
    return write


def _write(connection: Any, send: Callable[[bytes], int], data: bytes) -> None:
    queue = type(connection).write
    if backlog(connection):
        queue(connection, data)
    elif len(data) > _LARGE_BYTES:  # Queued whole, to spare a copy of what is left over.
        queue(connection, data)
        connection.doWrite()
    else:
        try:
            sent = send(data)
        except OSError:
            sent = 0  # The transport meets the error in its turn.
        if sent < len(data):
            queue(connection, data[sent:])


def on_bad_request(channel: Any, refuse: Callable[[], object]) -> None:
    """Have an HTTP channel call this in place of sending its own 400, which has no headers."""
    channel._respondToBadRequestAndDisconnect = refuse


def set_buffers(connection: Any, read_bytes: int, write_bytes: int) -> None:
    """How much a connection moves in one turn of the loop."""
    connection.bufferSize, connection.SEND_LIMIT = read_bytes, write_bytes


def limit_accepts(port: Any, most: int) -> None:
    """Twisted would accept a whole backlog in one turn, before any that are turned away close."""

    def read() -> None:
        port.numberAccepts = most
        type(port).doRead(port)

    port.doRead = read


def drop_backlog(connection: Any) -> None:
    connection.dataBuffer, connection._tempDataBuffer = b"", []


def poll(reactor: Any, timeout: float | None) -> None:
    """An epoll reactor's `doIteration`, less a logging context for each event."""
    selectables = reactor._selectables
    for descriptor, event in reactor._poller.poll(timeout):
        if (selectable := selectables.get(descriptor)) is not None:
            reactor._doReadOrWrite(selectable, descriptor, event)


def asyncio_loop_of(reactor: Any) -> object:
    """None unless it is the asyncio reactor."""
    return getattr(reactor, "_asyncioEventloop", None)
