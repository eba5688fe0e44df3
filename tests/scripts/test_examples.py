"""The examples on real daemons, and the cell master's rules by themselves."""

import contextlib
import re
import runpy

import pytest

from paxos import Conflict, InvalidRequest, NotFound
from support.machines import Copy
from support.scripts import ROOT, assert_in_order, run_script


def test_every_edit_of_the_notebook_survives_the_leader():
    lines = run_script("examples/notebook")
    assert_in_order(lines, "Birds: edited", "kill -9", "Birds: edited")
    # Fifteen saves from five bases: ten were merges.
    bases = re.findall(r"edited revision (\d+)", "\n".join(lines))
    assert (len(bases), len(set(bases))) == (15, 5)
    assert lines[lines.index("# Birds") :] == [
        line
        for section in ("Birds", "Ferns", "Stones")
        for line in (f"# {section}", *(f"{section} entry {n}" for n in range(5, 0, -1)), "")
    ]


def test_the_shop_packs_every_order_through_the_loss_of_the_leader():
    lines = run_script("examples/shop")
    for server in ("web-1", "web-2"):
        assert_in_order(
            lines, "ordered book-3", "kill -9", f"{server} sees {{'flags/gift-wrap': True}}"
        )
    assert [line for line in lines if line.startswith("packed")] == [
        f"packed book-{n} via web-{1 + n % 2}, wrapped: {n >= 4}" for n in range(8)
    ]


def test_the_cell_master_survives_its_leader_and_a_dry_run_changes_nothing(tmp_path):
    lines = run_script("examples/cell_master", cwd=tmp_path)
    assert_in_order(
        lines,
        "web/1 runs on m2",
        "kill -9",
        "database/0 preempts batch/0",
        "database/0 runs on m1",
        "batch/0 runs on m3",
        "remove m2",
        "web/1 runs on m4",
        "batch/4 runs on m5",
        "10 more web tasks would fit",  # 32 processors, less 12 for web and database, in twos
        "2 would fit without",
    )
    before_kill, after_kill, before_trial, after_trial = (x for x in lines if x.startswith("tasks"))
    assert before_kill == after_kill != before_trial == after_trial


@pytest.fixture
def cell(tmp_path):
    kind = runpy.run_path(ROOT / "scripts" / "examples" / "cell.py")["Cell"]
    with contextlib.closing(Copy(tmp_path, kind)) as cell:
        for name in "xy":
            cell.execute("add", name, {"cpu": 4, "memory": 4, "has": [name]})
        yield cell


def submit(cell, job, count=1, cpu=2, memory=1, priority=0, needs=()):
    task = {"cpu": cpu, "memory": memory, "priority": priority, "needs": needs}
    return cell.execute("submit", job, count, task)


def test_different_jobs_are_packed_together(cell):
    submit(cell, "first", needs=["y"])
    assert submit(cell, "next") == ["next/0 runs on y"]


def test_the_tasks_of_one_job_are_spread(cell):
    assert submit(cell, "job", 2, cpu=1) == ["job/0 runs on x", "job/1 runs on y"]


def test_a_task_that_is_feasible_nowhere_stays_pending_and_preempts_nobody(cell):
    submit(cell, "low", 4)
    assert submit(cell, "equal") == []
    assert submit(cell, "large", memory=5, priority=9) == []
    assert submit(cell, "choosy", needs=["gpu"], priority=9) == []


def test_the_lowest_priority_is_preempted_and_only_where_there_is_no_room(cell):
    submit(cell, "middle", cpu=4, priority=5)
    submit(cell, "low", priority=1)
    assert submit(cell, "high", priority=9) == ["high/0 runs on y"]
    assert submit(cell, "more", priority=9) == ["more/0 preempts low/0", "more/0 runs on y"]


def test_bad_commands_are_refused(cell):
    submit(cell, "job")
    with pytest.raises(Conflict, match="job/0 exists"):
        submit(cell, "job")
    with pytest.raises(NotFound, match="no machine"):
        cell.execute("remove", "z")
    for wrong in {"cpu": 0}, {"count": 101}, {"priority": "high"}:
        with pytest.raises(InvalidRequest):
            submit(cell, "other", **wrong)
