"""`paxos status` and `paxos member`."""

import time
from contextlib import suppress
from typing import Any

import click

from paxos import Client, Unavailable
from paxos.cli.main import failure
from paxos.cli.options import json_option, with_client
from paxos.cli.output import print_json, print_table
from paxos.launch import is_ready
from paxos.limits import MIB

POLL_S = 0.05


def _status(db: Client) -> dict[str, Any]:
    """During an upgrade, this command may be newer than the node that answers."""
    return {"settled": True, "version": 1} | db.status()


def _poll_until_ready(db: Client, wait_s: float) -> dict[str, Any]:
    """The first status in which all is well, or else the one at the deadline."""
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            report = _status(db)
            if report["leader"] and report["settled"] and all(map(is_ready, report["members"])):
                return report
        time.sleep(POLL_S)
    return _status(db)


def _print_members(report: dict[str, Any]) -> None:
    def role(member: dict[str, Any]) -> str:
        if member["name"] == report["leader"]:
            return "leader"
        return "follower" if member["voting"] else "learner"

    print_table(
        ("NAME", "ADDRESS", "TYPE", "ROLE", "REACHABLE", "APPLIED", "LOCAL READS"),
        (
            (
                member["name"],
                member["address"],
                member["type"],
                role(member),
                "yes" if member["reachable"] else "no",
                member["applied"] if member["reachable"] else "-",
                "yes" if member["local_reads"] else "no",
            )
            for member in report["members"]
        ),
    )


def _print_disks(report: dict[str, Any]) -> None:
    """A node of an earlier release reports none of this."""
    lines = [
        f"Disk of {member['name']}: state file {_mib(disk['file_bytes'])} "
        f"({_mib(disk['used_bytes'])} in use), {_mib(disk['free_bytes'])} free"
        for member in report["members"]
        if member["reachable"] and (disk := member.get("disk"))
    ]
    if report.get("keys") is not None:
        lines.append(f"Documents: {report['keys']:,}")
    if report.get("warning"):
        lines.append(f"Warning: {report['warning']}")
    if lines:
        click.echo("\n" + "\n".join(lines))


def _mib(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"


def _print_status(report: dict[str, Any]) -> None:
    _print_members(report)
    _print_disks(report)
    version, members = report["version"], report["members"]
    upgraded = [each for each in members if (each.get("supports") or 0) > version]
    waiting = [each["name"] for each in members if each not in upgraded or not each["reachable"]]
    rising = upgraded and waiting
    wait = f"; it rises once these are upgraded and running: {', '.join(waiting)}" if rising else ""
    click.echo(f"\nCluster version {version}{wait}")


@click.command()
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="Wait this long for every member to be ready; status 5 if one is not.",
)
@json_option
@with_client
def status(db: Client, wait: float | None, as_json: bool) -> None:
    """Show the leader and the state of each member.

    Exits with status 5 if the cluster cannot write.

    \b
    Example:
      paxos status --json
    """
    report = _poll_until_ready(db, wait or 0)
    (print_json if as_json else _print_status)(report)
    if report["leader"] is None:
        raise failure(Unavailable("there is no leader"), "start a majority of the voters")
    late = [member["name"] for member in report["members"] if not is_ready(member)]
    if wait is not None and late:
        raise failure(Unavailable(f"not ready: {', '.join(late)}"), "see the log of each")
    if wait is not None and not report["settled"]:
        raise failure(Unavailable("the last change of voters is not yet durable"), "wait longer")


@click.group()
def member() -> None:
    """List and remove members, or move the leadership.

    A node is added by starting it with `twistd paxos --join`.

    \b
    Example:
      paxos member remove c
    """


@member.command("list")
@json_option
@with_client
def list_(db: Client, as_json: bool) -> None:
    """List the members.

    \b
    Example:
      paxos member list --json
    """
    report = db.status()
    if as_json:
        print_json(report["members"])
    else:
        _print_members(report)


@member.command()
@click.argument("name")
@with_client
def remove(db: Client, name: str) -> None:
    """Remove a member, unless that would lose the majority.

    \b
    Example:
      paxos member remove c
    """
    db.admin("remove", name)
    click.echo(f"Removed {name}.")


@member.command()
@click.argument("name")
@with_client
def transfer(db: Client, name: str) -> None:
    """Make a full replica the leader.

    \b
    Example:
      paxos member transfer b
    """
    db.admin("transfer", name)
    click.echo(f"{name} is the leader.")
