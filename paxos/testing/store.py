"""An empty store for each test, from a child process that all the tests share.

In the tests' own process, a node would meet their frozen clocks, their mocks and their reactor.
"""

import atexit
import itertools
import os
import subprocess
import sys
import threading
from functools import cache
from typing import Any, Self

from paxos.client.blocking import Client
from paxos.errors import StartError
from paxos.testing.cluster import child_environment


class Store:
    """One real node at `address`, with its data in memory. It is ready at once."""

    def __init__(self) -> None:
        self._server = _server(os.getpid())
        self.address = self._server.ask("open")
        self._open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def client(self, **options: Any) -> Client:
        return Client(self.address, **options)

    def close(self) -> None:
        if self._open:  # Or its address may be another store's by now.
            self._open = False
            self._server.ask(self.address)


class _Server:
    """Our end of `paxos.testing.server`."""

    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "paxos.testing.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=child_environment(),
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the tests.
        )
        self._numbers = itertools.count()
        self._asking = threading.Lock()
        atexit.register(self._end, os.getpid())

    def ask(self, request: str) -> str:
        with self._asking:
            number = str(next(self._numbers))
            if self._process.poll() is None:
                self._process.stdin.write(f"{number} {request}\n".encode())
            for line in self._process.stdout:
                answered, _, answer = line.decode().strip().partition(" ")
                if answered == number:  # An earlier test may have been cut off while it waited.
                    return str(answer)
        _server.cache_clear()
        raise StartError("the process that holds the test stores has ended; see standard error")

    def _end(self, owner: int) -> None:
        if os.getpid() == owner:
            with self._process:
                self._process.kill()


@cache
def _server(pid: int) -> _Server:
    """A forked child needs its own."""
    return _Server()
