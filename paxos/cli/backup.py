"""`paxos backup`, `restore` and `verify`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click
from rich.progress import DownloadColumn

from paxos import Client, Unavailable
from paxos.archive import online
from paxos.archive.file import write_backup
from paxos.archive.moments import Moment
from paxos.archive.restore import restore as restore_folder
from paxos.cli.main import failure
from paxos.cli.options import json_option, with_client
from paxos.cli.output import print_json, printable
from paxos.cli.replay import MOMENT, SOURCE, checkpoint_option, machine_option
from paxos.cli.transfer import progress_bar, whole_file
from paxos.machine.base import StateMachine


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--stale", is_flag=True, help="Take what one node has; needs no majority.")
@with_client
def backup(db: Client, file: Path, stale: bool) -> None:
    """Copy the running cluster's state, as of one slot, to FILE.

    It holds every write acknowledged before the command began.

    \b
    Example:
      paxos backup monday.backup
    """
    with (
        whole_file(file) as output,
        online.hold(db, stale) as held,
        progress_bar(DownloadColumn()) as show,
    ):

        def chunks() -> Iterator[bytes]:
            for chunk in held.chunks():
                show(advance=len(chunk))
                yield chunk

        write_backup(output, held.header, chunks())
    click.echo(f"Backed up slot {held.slot} from node {held.node}.", err=True)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=SOURCE)
@click.option(
    "--data-dir",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to fill: new or empty.",
)
@click.option(
    "--without-log",
    is_flag=True,
    help="If a folder's log is damaged: take its checkpoint alone, and lose the writes since.",
)
@click.option(
    "--until",
    type=MOMENT,
    help="Take an archive as of this revision, or a date such as 2027-01-04T16:30:00Z.",
)
@checkpoint_option
@machine_option
def restore(
    sources: tuple[Path | str, ...],
    data_dir: Path,
    without_log: bool,
    until: Moment | None,
    checkpoint: int | None,
    machine: StateMachine | None,
) -> None:
    """Fill a new data folder from a backup, an archive, or stopped nodes' folders.

    Give the folders of all the survivors, witnesses too, in any order. Restore the same sources
    for every founder, then start them with an ordinary --cluster line. They form a new cluster,
    so stop what is left of the old one first.

    \b
    Example:
      paxos restore monday.backup --data-dir /var/lib/paxos
      paxos restore s3://backups/paxos --until 1200 --data-dir /var/lib/paxos
      paxos restore survivors/a survivors/d --data-dir /var/lib/paxos
    """
    with progress_bar(DownloadColumn()) as show:
        restored = restore_folder(
            sources,
            data_dir,
            machine,
            lambda done, total: show(completed=done, total=total),
            with_log=not without_log,
            until=until,
            checkpoint=checkpoint,
        )
    for note in restored.notes:
        click.echo(printable(note), err=True)
    click.echo(f"Restored slot {restored.slot}, origin {restored.origin}, into {data_dir}.")


@click.command()
@json_option
@with_client
def verify(db: Client, as_json: bool) -> None:
    """Compare the replicas' whole state at one slot.

    Exits with status 1 if any differ, and 5 if any could not be compared.

    \b
    Example:
      paxos verify
    """
    tls_dir = click.get_current_context().params["tls_dir"]
    with contextlib.ExitStack() as stack:
        clients = {
            member["name"]: stack.enter_context(Client(member["address"], db.timeout, tls_dir))
            for member in db.status()["members"]
            if member["type"] != "witness"
        }
        show = stack.enter_context(progress_bar())
        found = online.compare(clients, lambda: show(advance=1))
    if as_json:
        print_json(found._asdict())
    elif not found.differing:
        click.echo(f"Equal at slot {found.slot}: {', '.join(found.groups[0])}.")
    if found.differing:
        if len(found.differing) < sum(map(len, found.groups)):
            who = f"{', '.join(found.differing)} differs from {', '.join(found.groups[0])}"
            cure = "it mends itself if they are a majority; see its log"
        else:
            who = " and ".join(", ".join(group) for group in found.groups) + " differ"
            cure = "check that the state machine uses no clock or randomness"
        raise click.ClickException(f"at slot {found.slot}, {who}, first in {found.where}; {cure}")
    if found.unchecked:
        reasons = "; ".join(f"{name} ({why})" for name, why in found.unchecked.items())
        raise failure(Unavailable(printable(f"not compared: {reasons}")), "see `paxos status`")
