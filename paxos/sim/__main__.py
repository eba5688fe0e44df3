"""python -m paxos.sim"""

import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click

from paxos.sim.run import run_seed
from paxos.sim.scheduler import Violation


def _attempt(seed: int) -> Counter[str] | str:
    try:
        return run_seed(seed).counters
    except (Violation, Exception) as error:
        return traceback.format_exception_only(error)[0].strip()


@click.command()
@click.option("--seed", type=int, help="Run just this seed, and print what happens in it.")
@click.option("--seeds", type=click.IntRange(1), default=100, show_default=True, help="How many.")
@click.option("--first", type=int, default=0, show_default=True, help="The first seed.")
@click.option("--jobs", type=click.IntRange(1, 256), help="Processes. [default: one per core]")
def main(seed: int | None, seeds: int, first: int, jobs: int | None) -> None:
    """Run simulated clusters under seeded faults, and check every invariant."""
    if seed is not None:
        click.echo(f"seed {seed} passed; digest {run_seed(seed, click.echo).digest:08x}")
        return
    totals: Counter[str] = Counter()
    failed = 0
    with ProcessPoolExecutor(jobs) as pool:
        attempts = (map if jobs == 1 else pool.map)(_attempt, range(first, first + seeds))
        for each, outcome in enumerate(attempts, first):
            if isinstance(outcome, str):
                failed += 1
                click.echo(f"python -m paxos.sim --seed {each}\n    {outcome}")
            else:
                totals += outcome
    click.echo(", ".join(f"{name} {count:,}" for name, count in sorted(totals.items())))
    click.echo(f"{seeds - failed:,} of {seeds:,} seeds passed")
    raise SystemExit(1 if failed else 0)


if __name__ == "__main__":
    main()
