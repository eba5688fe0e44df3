"""What the benchmark scripts share: their command line, their time limit and their tables."""

import argparse
import math
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence

from paxos import PaxosError


class BenchError(Exception):
    """A measurement could not be made."""


FAILURES = (BenchError, PaxosError, OSError, subprocess.SubprocessError)


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < (number := kind(text)) < math.inf:
            raise ValueError(text)
        return number

    return positive_number


def command_line(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def run(
    main: Callable[[argparse.Namespace], None],
    parser: argparse.ArgumentParser,
    names: Collection[str],
    only_if_named: Collection[str] = (),
) -> None:
    """Call `main` with the arguments. Its clusters are removed however it ends."""
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument(
        "--limit", type=positive(int), default=1800, help="give up after so many seconds (1800)"
    )
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"{unknown[0]} is not one of {', '.join(names)}")
    chosen = arguments.names or [name for name in names if name not in only_if_named]
    arguments.names = [name for name in names if name in chosen]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"{parser.prog}: ran past --limit"))
    signal.alarm(arguments.limit)
    try:
        main(arguments)
    except FAILURES as error:
        sys.exit(f"{parser.prog}: {error}")


def heading(*columns: str) -> None:
    """Begin a Markdown table. Rows are printed as they are measured."""
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(figure, cells)), "|", flush=True)


def figure(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"
    return str(value)


def percentile_ms(times_s: Sequence[float], percent: int) -> float:
    return sorted(times_s)[min(len(times_s) * percent // 100, len(times_s) - 1)] * 1000
