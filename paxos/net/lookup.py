"""Host names, looked up so that no caller waits and no name holds up another.

The system's look-up cannot be cancelled, and may take minutes. So each runs on a thread of its
own, not in a pool that other work shares, and its answer is kept for whoever asks next. There are
no locks for a signal or a fork to leave held: at worst, a race makes one look-up too many.
"""

import ipaddress
import math
import socket
import time
from contextlib import suppress
from threading import Thread

from paxos.limits import MAX_HOST_ADDRESSES, MAX_HOST_NAMES
from paxos.net.threads import in_thread

FRESH_S = 0.5  # an answer this young is used without asking again
PATIENCE_S = 0.1  # after this, the last answer will do
STUCK_S = 10.0  # after this, one more look-up is started beside the first

_WITHDRAWN = (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME))


class Name:
    """What is known of one host name."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.addresses: list[str] = []
        self._error = ""
        self._threads: list[Thread] = []
        self._asked_at = self._answered_at = -math.inf
        self._slow = False  # the last look-up was

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    @property
    def worth_waiting(self) -> bool:
        """Whether a better answer is likely in a moment."""
        if self._answered_at >= self._asked_at or (self._slow and self.addresses):
            return False
        return time.monotonic() < self._asked_at + PATIENCE_S

    @property
    def trouble(self) -> str:
        """Why it has no address."""
        return f"cannot look up {self.host}: {self._error or 'no answer yet'}"

    def refresh(self) -> None:
        now = time.monotonic()
        self._threads = running = [thread for thread in self._threads if thread.is_alive()]
        stuck = len(running) == 1 and now > self._asked_at + STUCK_S
        if now > self._answered_at + FRESH_S and (stuck or not running):
            self._asked_at = now
            try:
                running.append(in_thread("paxos-lookup", self._ask))
            except RuntimeError:  # There are no threads to be had, as when the interpreter exits.
                self._ask()

    def wait(self) -> None:
        """Block until there is an address, or the look-up has failed."""
        for thread in self._threads:
            thread.join(PATIENCE_S if self.addresses else None)

    def _ask(self) -> None:
        began = time.monotonic()
        try:
            found = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)
            addresses = dict.fromkeys(_text(each[4]) for each in found)
            self.addresses = list(addresses)[:MAX_HOST_ADDRESSES]
        except (OSError, ValueError) as error:
            self._error = str(getattr(error, "strerror", None) or error).lower()
            # A name server that is down has not said that the last answer is wrong.
            if isinstance(error, socket.gaierror) and error.errno in _WITHDRAWN:
                self.addresses = []
        self._slow = time.monotonic() - began > PATIENCE_S
        self._answered_at = time.monotonic()


_names: dict[str, Name] = {}


def look_up(host: str) -> Name:
    """Returns at once, with a look-up under way unless the last is fresh."""
    name = _names.get(host) or Name(host)
    if is_number(host):
        name.addresses = [host]
        return name
    if host not in _names and len(_names) >= MAX_HOST_NAMES:
        idle = next((each for each in list(_names.values()) if not each.busy), None)
        if idle is None:
            name._error = f"{MAX_HOST_NAMES} other names are being looked up"
            return name
        _names.pop(idle.host, None)
    name = _names.setdefault(host, name)
    name.refresh()
    return name


def is_number(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def is_shared(host: str) -> bool:
    """Whether a name was last seen to stand for several machines. One may have IPv4 and IPv6."""
    addresses = name.addresses if (name := _names.get(host)) else []
    return len(addresses) > len({":" in each for each in addresses})


def certified_as(host: str) -> str:
    """A certificate lists a name without its final dot, and an address without its interface."""
    return host.partition("%")[0].removesuffix(".")


def _text(where: tuple[object, ...]) -> str:
    return f"{where[0]}%{where[3]}" if len(where) == 4 and where[3] else str(where[0])
