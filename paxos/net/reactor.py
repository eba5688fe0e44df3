"""Chooses the daemon's reactor, and checks that of a program which embeds a node."""

import asyncio
import select
import sys
from typing import Any

from twisted.internet.main import installReactor

from paxos.errors import StartError
from paxos.net.internals import asyncio_loop_of

_HAS_EPOLL = hasattr(select, "epoll")
# On macOS, Twisted's own reactor uses `select`, which takes no higher descriptors.
OPEN_FILES = 16_384 if _HAS_EPOLL else 1024


def install() -> None:
    """Unless `twistd --reactor`, or a state machine's module, has chosen one already."""
    if _HAS_EPOLL and "twisted.internet.reactor" not in sys.modules:
        from paxos.net.epoll import Reactor

        installReactor(Reactor())


def check_event_loop(threads: bool = False) -> None:
    """Raises StartError if asyncio has this thread without the reactor, for a node would hang.

    `threads` is whether it needs the reactor's pool, which only `reactor.run` starts.
    """
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return
    reactor: Any = sys.modules.get("twisted.internet.reactor")
    if asyncio_loop_of(reactor) is not loop:
        raise StartError(
            "a NodeService needs Twisted's reactor, which is not on this asyncio loop: call "
            "twisted.internet.asyncioreactor.install(asyncio.get_running_loop()) before anything "
            "imports twisted.internet.reactor or starts the node, and await each Deferred as "
            "deferred.asFuture(loop); or run `twistd paxos` and use an AsyncClient"
        )
    if threads and not reactor.running:
        raise StartError(
            "the option http needs Twisted's reactor to be running: leave it out, or start the "
            "asyncio loop with reactor.run() in place of asyncio.run()"
        )
