import click
import pytest
from click.testing import CliRunner

from paxos.cli.main import VERBS, main


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help_with_an_example(verb):
    command = main.get_command(click.Context(main), verb)
    for words in [[verb], *([verb, name] for name in getattr(command, "commands", ()))]:
        result = CliRunner().invoke(main, [*words, "--help"])
        assert result.exit_code == 0
        assert f"paxos {' '.join(words)}" in result.output.partition("Example")[2]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("hi", "history"), ("member tr", "transfer"), ("read key --consistency q", "quorum")],
)
def test_shell_completion(typed, offered):
    env = {
        "_PAXOS_COMPLETE": "bash_complete",
        "COMP_WORDS": f"paxos {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert CliRunner().invoke(main, env=env, prog_name="paxos").output == f"plain,{offered}\n"
