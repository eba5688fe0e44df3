"""`select.poll`, which Windows lacks. The `selectors` module would cost every call more."""

import select
import socket
import time

READABLE, WRITABLE = getattr(select, "POLLIN", 1), getattr(select, "POLLOUT", 4)


class SelectPoll:
    """As much of a poll object as a channel uses."""

    def __init__(self) -> None:
        self._wanted: dict[int, int] = {}

    def register(self, connection: socket.socket, events: int) -> None:
        self._wanted[connection.fileno()] = events

    modify = register

    def unregister(self, connection: socket.socket) -> None:
        del self._wanted[connection.fileno()]

    def poll(self, wait_ms: float) -> list[tuple[int, int]]:
        if not self._wanted:  # Windows will not wait for nothing.
            time.sleep(wait_ms / 1000)
            return []
        blocked = [each for each, events in self._wanted.items() if events & WRITABLE]
        readable, writable, _ = select.select(list(self._wanted), blocked, [], wait_ms / 1000)
        return [(each, WRITABLE) for each in writable] + [(each, READABLE) for each in readable]


new_poll = getattr(select, "poll", SelectPoll)
