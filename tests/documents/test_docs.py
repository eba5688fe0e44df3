import re
from pathlib import Path

from paxos.documents.verbs import CLIENT_COMMANDS, QUERIES

DOCS = Path(__file__).parents[2] / "docs"


def test_the_examples_run_as_written(cluster):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)
    program, count = re.subn(r'(?<=nodes = ").*(?=")', cluster.addresses, "\n".join(examples))
    assert count == 1
    exec(compile(program, "api.md", "exec"), {})
    assert cluster.client().read("jobs/report").value == "done"


def test_every_verb_is_in_the_table():
    verbs = re.findall(
        r"^\| `(\w+)`(?: \(\d\))? \|", (DOCS / "commands.md").read_text(), re.MULTILINE
    )
    assert verbs == [*CLIENT_COMMANDS, *QUERIES]
