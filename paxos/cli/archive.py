"""`paxos archive`."""

import re
import signal
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from paxos import Client, Unavailable
from paxos.archive.archiver import Archiver, Report
from paxos.archive.moments import describe, in_utc
from paxos.archive.objects import Unusable, slot_of
from paxos.archive.past import ArchiveSource
from paxos.cli.main import failure
from paxos.cli.options import json_option, with_client
from paxos.cli.output import print_json, print_line, printable

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
LATE_S = 2.0  # The lag is reported at once when it passes this, and when it is back under.
LOOK_S = 0.1
STOP_PATIENCE_S = 10.0


class Duration(click.ParamType):  # type: ignore[type-arg]  # Older clicks take none.
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", value, re.ASCII)
        if not match or not float(match[1]):
            self.fail(f"{value!r} is not a time above zero, such as 90s, 30m, 6h or 7d", param, ctx)
        return float(match[1]) * UNITS[match[2]]


@click.command()
@click.argument("url")
@click.option(
    "--keep",
    type=Duration(),
    help="How far back a restore can go. The archive remembers it; a new one keeps 7d.",
)
@click.option(
    "--checkpoint-every",
    type=Duration(),
    default="6h",
    show_default=True,
    help="If anything was written; sooner if much was.",
)
@click.option(
    "--report-every", type=Duration(), default="10s", show_default=True, help="Print the lag."
)
@click.option("--list", "listing", is_flag=True, help="Only say what the archive holds.")
@json_option
@with_client
def archive(
    db: Client,
    url: str,
    keep: float | None,
    checkpoint_every: float,
    report_every: float,
    listing: bool,
    as_json: bool,
) -> None:
    """Copy the running cluster's log to a folder or an S3 bucket, until stopped.

    `paxos restore` and `paxos replay` can then go back to any moment that it keeps. A bucket's
    credentials and endpoint are taken from the AWS_* variables.

    \b
    Example:
      paxos archive file:///mnt/backups/paxos
      paxos archive s3://backups/paxos --keep 30d
    """
    if listing:
        _list(ArchiveSource(url), as_json)
        return
    given = click.get_current_context().params

    def connect(addresses: Sequence[str]) -> Client:
        return Client(addresses, db.timeout, given["tls_dir"])

    def say(text: str) -> None:
        click.echo(f"{in_utc(time.time())} {printable(text)}", err=True)

    archiver = Archiver(url, given["nodes"].split(","), connect, say, keep, checkpoint_every)
    report = partial(_print_report, as_json)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        archiver.start()
        reported_at, was_level = time.monotonic(), False
        while not archiver.wait(LOOK_S):
            latest = archiver.report()
            level = latest.lag_s is not None and latest.lag_s <= LATE_S
            if level != was_level or time.monotonic() - reported_at >= report_every:
                report(latest)
                reported_at, was_level = time.monotonic(), level
    except KeyboardInterrupt:
        archiver.stop()
        ended = archiver.wait(STOP_PATIENCE_S)
        report(archiver.report())
        if not ended:
            stopped = Unavailable("stopped before it had stored the latest writes")
            raise failure(stopped, "start it again to go on from there") from None
    finally:
        archiver.close()


def _print_report(as_json: bool, report: Report) -> None:
    now, (slot, lag_s, troubles) = in_utc(time.time()), report
    if as_json:
        lag_s = lag_s and round(lag_s, 3)
        print_json({"date": now, "slot": slot, "lag_s": lag_s, "troubles": troubles})
        return
    parts = ["lag unknown" if lag_s is None else f"lag {lag_s:.1f} s"]
    parts += [] if slot is None else [f"stored through slot {slot}"]
    print_line(f"{now} {printable('; '.join([', '.join(parts), *troubles]))}")


def _list(source: ArchiveSource, as_json: bool) -> None:
    for first, last, end in source.stretches():
        checkpoints, faults = {}, []
        for name in source.checkpoints:
            if name >= first and slot_of(name) <= last:
                try:
                    checkpoints[slot_of(name)] = source.checkpoint(name)
                except Unusable as error:  # The others are what the operator is looking for.
                    faults.append(str(error))
        fault = "; ".join(filter(None, [*faults, end.fault]))
        complete_at = in_utc(end.complete_at) if end.complete_at else None
        if as_json:
            rows = [
                {"slot": slot, "revision": each.revision, "bytes": each.size_bytes}
                | {"date": in_utc(each.date) if each.date else None}
                for slot, each in checkpoints.items()
            ]
            record = {"checkpoints": rows, "last_slot": last, "complete_until": complete_at}
            print_json(record | {"fault": fault or None})
            continue
        for slot, each in checkpoints.items():
            moment = describe(each.revision, each.date)
            print_line(f"Checkpoint of slot {slot}, {moment}, {each.size_bytes:,} bytes.")
        complete = f", and is complete until {complete_at}" if complete_at else ""
        print_line(f"The log goes on through slot {last}{complete}.")
        if fault:
            print_line(printable(f"{fault}."))
