"""Finds a verb's module, and turns errors into one line and an exit status."""

import importlib
import sys
from typing import Any

import click

from paxos.cli.output import printable
from paxos.errors import Conflict, NoSpace, NotFound, OutcomeUnknown, PaxosError, Unavailable

# A module is imported only for its own verbs, so `paxos read` loads no server.
VERBS = {
    "dev": "dev",
    "save": "documents",
    "read": "documents",
    "increment": "documents",
    "delete": "documents",
    "list": "documents",
    "count": "documents",
    "edit": "changes",
    "history": "changes",
    "watch": "changes",
    "retention": "changes",
    "lock": "lock",
    "log": "logs",
    "import": "import_",
    "export": "export",
    "status": "cluster",
    "member": "cluster",
    "backup": "backup",
    "archive": "archive",
    "restore": "backup",
    "verify": "backup",
    "replay": "replay",
    "certs": "certs",
    "bench": "bench",
}

RECURSION_LIMIT = 6000  # a stored value may be 1,024 deep, and JSON takes several calls a level
# The exit status, and the usual cure.
ENDINGS = {
    NotFound: (3, "`paxos list` shows what there is"),
    Conflict: (4, "read it again, then retry"),
    NoSpace: (5, "`paxos status` shows each disk"),
    Unavailable: (5, "check --nodes and `paxos status`, or start a cluster with `paxos dev`"),
    OutcomeUnknown: (5, "read before you retry"),
}


def failure(error: Exception, note: str = "", place: str = "") -> click.ClickException:
    """The line and exit status for an error. A note stands in for the usual cure."""
    status, cure = next((ENDINGS[kind] for kind in ENDINGS if isinstance(error, kind)), (1, ""))
    cure = note or cure
    cause = f"{place}: {error}" if place else str(error)
    result = click.ClickException(printable(f"{cause}; {cure}" if cure else cause))
    result.exit_code = status  # type: ignore[misc]
    return result


class Verbs(click.Group):
    """The `paxos` command, which loads a verb's module only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        module = importlib.import_module(f"paxos.cli.{VERBS[cmd_name]}")
        commands = (item for item in vars(module).values() if isinstance(item, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(RECURSION_LIMIT)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as in `paxos list | head`: click exits quietly
        except (PaxosError, OSError) as error:
            raise failure(error) from error
        except RecursionError as error:
            raise click.ClickException("the value is nested too deeply for JSON") from error
        finally:
            sys.setrecursionlimit(usual)


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="twisted-paxos", prog_name="paxos")
def main() -> None:
    """A replicated document store and log, on Multi-Paxos.

    \b
    Example:
      paxos dev                 # then, in another terminal:
      paxos save greeting hello
      paxos read greeting

    Exit status: 0 done, 1 other error, 2 usage, 3 not found, 4 conflict, 5 unavailable or
    outcome unknown.
    """
