"""`paxos lock`: run a command while holding a lock."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from paxos import Client, LockLost
from paxos.cli.main import failure
from paxos.cli.options import with_client
from paxos.client.coordination import Lock
from paxos.client.renewal import TRUSTED_SHARE
from paxos.launch import spawn

POLL_S = 0.01
FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# The guard reads a process group, then waits for its pipe to close, which it does when we die.
GUARD = 'read -r group && { read -r never; kill -s KILL -- "-$group" 2>/dev/null; }'


@click.command()
@click.argument("key")
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--ttl",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    default=10.0,
    show_default=True,
    help="How long the lock outlives a holder that falls silent.",
)
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="Give up after this long in the queue, with status 4.",
)
@click.option(
    "--permits",
    metavar="N",
    type=click.IntRange(1),
    default=1,
    help="Let this many hold it at once, as a semaphore.",
)
@with_client
def lock(
    db: Client, key: str, command: tuple[str, ...], ttl: float, wait: float | None, permits: int
) -> None:
    """Run a command while holding a lock.

    The command finds its fencing token in PAXOS_LOCK_TOKEN, and its exit status becomes ours. If
    the lock is lost, the command and its children are stopped, and the status is 4.

    \b
    Example:
      paxos lock jobs/nightly --wait 0 -- make report
    """
    # A waiter that is told to stop leaves the queue at once, as it does on Ctrl-C.
    with (
        _handling({signal.SIGTERM: signal.default_int_handler}),
        db.semaphore(key, permits, ttl, wait=wait) as held,
        _guarded(command, held.token) as child,
    ):
        # The holder distrusts its lock a little before the cluster can give it away.
        status = _run(child, held, grace_s=ttl * (1 - TRUSTED_SHARE) / 2)
    sys.exit(status if status >= 0 else 128 - status)


@contextlib.contextmanager
def _handling(handlers: Mapping[signal.Signals, Callable[..., object]]) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for number, handler in handlers.items():
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def _guarded(command: tuple[str, ...], token: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Start the command. If we die, even by SIGKILL, a guard kills its whole process group."""
    guard: Any = subprocess.Popen(GUARD, shell=True, stdin=subprocess.PIPE, start_new_session=True)

    def report() -> None:  # from the child, so that it starts nothing unguarded
        os.write(guard.stdin.fileno(), b"%d\n" % os.getpid())

    with guard:
        env = os.environ | {"PAXOS_LOCK_TOKEN": str(token)}
        # A session of its own, so that one signal reaches everything that it starts.
        yield spawn(command, report, env=env, start_new_session=True)
        guard.kill()


def _run(child: "subprocess.Popen[bytes]", held: Lock, grace_s: float) -> int:
    def tell(number: int, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    def ended_within(seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
        return child.returncode is not None

    # Ctrl-Z would suspend the renewals and leave the command running, so it does nothing.
    with _handling(dict.fromkeys(FORWARDED, tell) | {signal.SIGTSTP: lambda *_: None}):
        while not ended_within(POLL_S) and not held.lost:
            pass
        if not held.lost:
            return child.returncode
        tell(signal.SIGTERM)
        ended_within(grace_s)
        tell(signal.SIGKILL)
        child.wait()
    raise failure(LockLost(f"the lock {held.name!r} was lost"), "the command was stopped")
