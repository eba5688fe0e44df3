"""Each demo ends by itself, and shows what it says that it shows."""

import re

from support.pages import blocks
from support.scripts import ROOT, assert_in_order, run_script


def test_three_editors_all_end_up_with_the_draft_of_a2():
    lines = run_script("demo_three_editors")
    assert_in_order(
        lines,
        "F1 -> A0 Promise 10",
        "F1 -> A1 Promise 20",
        "F2 -> A1 Promise 20",
        "F2 -> A2 Promise 30",
        "F0 -> A2 Promise 30",
        "F0 -> A0 Nack 10",
        'A2: "draft of A2" is chosen',
        "F0 -> A0 Nack 11",
        "A0 -> F0 Prepare 31",
        'A0: wanted "draft of A0", but must carry "draft of A2"',
        "F2 -> A1 Nack 21",
        "A1 -> F1 Prepare 32",
        'A1: wanted "draft of A1", but must carry "draft of A2"',
        *(f'F{number}: the file is "draft of A2"' for number in range(3)),
    )
    assert all('"draft of A2"' in line for line in lines if "is chosen" in line)


def test_the_diagram_in_the_docs_is_what_the_demo_draws(tmp_path):
    run_script("demo_three_editors", "--mermaid", tmp_path / "diagram")
    guide = (ROOT / "docs" / "demos.md").read_text()
    assert f"```mermaid\n{(tmp_path / 'diagram').read_text()}```" in guide


def test_the_excerpt_in_the_readme_is_what_the_demo_prints():
    (block,) = blocks("README.md", "console")
    command, *shown = (" ".join(line.split()) for line in block.splitlines())
    assert command == "$ scripts/python scripts/demo_three_editors.py"
    assert any("Nack" in line for line in shown)
    # Lines may be left out only where the README has dots.
    pattern = "".join(r"(?:.*\n)+" if line == "..." else re.escape(f"{line}\n") for line in shown)
    assert re.match(pattern, "".join(f"{line}\n" for line in run_script("demo_three_editors")))


def test_a_leader_ends_the_duel_and_halves_the_messages():
    lines = run_script("demo_duel")
    assert_in_order(
        lines,
        "P: 54 messages so far, and 0 values chosen",
        "F2: hears P, so gives no support",
        'P: "value of P" is chosen in slot 1',
        "P: messages per write: 12 with phase 1, 6 without",
    )


def test_a_successor_recovers_one_slot_and_fills_the_other():
    assert_in_order(
        run_script("demo_leader_dies"),
        "a -> b Accept 1.a, slot 4, (x=1) [lost]",
        "a -> b Accept 1.a, slot 5, (y=1)",
        "a: loses power",
        "b -> c Accept 2.b, slot 4, no-op",
        "b -> c Accept 2.b, slot 5, (y=1)",
        "client: no answer from a: OutcomeUnknown",
        "c -> client NotFound",
        "c -> client y=1",
        "a -> client NotFound",
        "a -> client y=1",
        "a: follows b",
    )


def test_a_replica_that_is_cut_off_costs_one_lease_and_converges():
    lines = run_script("demo_cut_off_replica")
    assert_in_order(
        lines,
        "client: blue took",
        "client -> c read colour (stale)",
        "c -> client colour=red",
        "client -> c read colour (current)",
        "c -> client Unavailable",
        "The network heals",
        *["c -> client colour=blue"] * 2,
    )
    # The clock is simulated, so these never vary.
    red, green, blue = map(int, re.findall(r"took (\d+) ms", "\n".join(lines)))
    assert max(red, blue) < 20 and 140 < green < 230


def test_real_daemons_keep_a_document_through_kill_9():
    lines = run_script("demo_real_daemons")
    assert sum("kill -9" in line and ":" in line for line in lines) == 1
    readers = [line[0] for line in lines if line.endswith("-> client motto=after")]
    assert sorted(readers) == ["a", "b", "c"]
