"""Take the consensus core through every order of steps, within the bounds of each SCENARIO."""

import gc
import time

import click

from paxos.explore.scenarios import DEFAULT, SCENARIOS
from paxos.explore.search import Search
from paxos.explore.trace import steps_to, tell


@click.command(help=__doc__)
@click.argument("names", metavar="[SCENARIO]...", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--slow", is_flag=True, help="With no SCENARIO, run the slow ones too.")
def main(names: tuple[str, ...], slow: bool) -> None:
    for name in names or (SCENARIOS if slow else [each.name for each in DEFAULT]):
        began, search = time.process_time(), Search(SCENARIOS[name])
        if violation := search.run():
            click.echo("\n".join(tell(search.scenario, steps_to(search, violation))))
            click.echo(f"Violation in {name}: {violation.what}")
            raise SystemExit(1)
        click.echo(
            f"{name}: no violation in {len(search.worlds):,} worlds of up to {search.widest:,} "
            f"states; {sum(len(each.states) for each in search.locals):,} node states, "
            f"{sum(each.steps for each in search.locals):,} steps of the core, "
            f"{time.process_time() - began:.1f} s\n    saw: {', '.join(sorted(search.sights))}"
        )
        if search.unseen:
            raise click.ClickException(f"{name} never saw: {', '.join(sorted(search.unseen))}")


if __name__ == "__main__":
    gc.set_threshold(100_000)  # The tables only grow, and scanning them often takes much time.
    main()
