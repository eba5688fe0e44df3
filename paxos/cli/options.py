"""Options and input that several verbs share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import click

from paxos import Client, InvalidRequest
from paxos.limits import MAX_INPUT_BYTES

DEV_PORT = 7401
DEV_NODES = ",".join(f"127.0.0.1:{DEV_PORT + offset}" for offset in range(3))

nodes_option = click.option(
    "--nodes",
    metavar="HOST:PORT,...",
    envvar="PAXOS_NODES",
    show_envvar=True,
    default=DEV_NODES,
    help="Any of the cluster's nodes. By default, those of `paxos dev`.",
)
tls_option = click.option(
    "--tls-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="PAXOS_TLS_DIR",
    show_envvar=True,
    help="The folder that holds this client's certificate.",
)
timeout_option = click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400, min_open=True),
    default=5.0,
    show_default=True,
    help="How long one call may take.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
consistency_option = click.option(
    "--consistency",
    type=click.Choice(["current", "quorum", "stale"]),
    default="current",
    show_default=True,
    help="quorum assumes nothing of clocks; stale needs no majority, but may be old.",
)
REVISION = click.IntRange(0, 2**63 - 1)
if_revision_option = click.option(
    "--if-revision",
    metavar="N",
    type=REVISION,
    help="Only if the document is at this revision; 0 means absent.",
)
at_option = click.option("--at", metavar="N", type=REVISION, help="As it was at this revision.")
selector_option = click.option("--selector", help="By label: 'env=prod,tier in (web,db)'.")
start_option = click.option("--start", metavar="KEY", help="Only this key and those after it.")
end_option = click.option("--end", metavar="KEY", help="Only the keys before this one.")


def read_input(source: BinaryIO) -> bytes:
    data = source.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise InvalidRequest(f"the input is over {MAX_INPUT_BYTES >> 20} MiB; split it up")
    return data


def with_client(verb: Callable[..., None]) -> Callable[..., None]:
    """Add --nodes, --tls-dir and --timeout, and pass the verb a `Client` as first argument."""

    @nodes_option
    @tls_option
    @timeout_option
    @functools.wraps(verb)
    def connected(nodes: str, tls_dir: Path | None, timeout: float, **options: Any) -> None:
        try:
            client = Client(nodes, timeout=timeout, tls_dir=tls_dir)
        except (InvalidRequest, ValueError) as error:
            raise click.UsageError(str(error)) from error
        with client:
            verb(client, **options)

    return connected
