"""Five replicas of the cell master in cell.py place jobs, and lose their leader on the way.

Then a backup answers "how many more would fit?", offline, with the same scheduler.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from cell import MAX_TASKS, Cell

from paxos import Client
from paxos.archive.replay import Replay
from paxos.bench.scratch import scratch_cluster

WEB = {"cpu": 2, "memory": 4, "priority": 200, "needs": []}
BATCH = {"cpu": 3, "memory": 4, "priority": 10, "needs": []}
DATABASE = {"cpu": 6, "memory": 12, "priority": 300, "needs": ["ssd"]}


def command(cell: Client, *words: object) -> None:
    print(*words)
    for event in cell.execute(words):
        print(f"  {event}")


def show(cell: Client) -> None:
    print("tasks:", *(f"{task}@{host or 'pending'}" for task, host in cell.query(None).items()))


def how_many_more(backup: Path, task: object) -> int:
    with Replay(backup, Cell()) as copy:
        copy.execute(["submit", "trial", MAX_TASKS, task])
        return sum(name.startswith("trial/") for name, host in copy.query(None).items() if host)


def main() -> None:
    with (
        contextlib.chdir(Path(__file__).parent),  # where the daemons will find cell.py
        scratch_cluster(5, ["--machine", "cell:Cell"]) as masters,
        Client([master.address for master in masters], timeout=30) as cell,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name, has in {"m1": ["ssd"], "m2": [], "m3": [], "m4": []}.items():
            command(cell, "add", name, {"cpu": 8, "memory": 16, "has": has})
        command(cell, "submit", "web", 3, WEB)
        command(cell, "submit", "batch", 5, BATCH)
        show(cell)

        print(f"\nkill -9 {masters[0].name}, the leader")
        masters[0].kill()
        show(cell)
        command(cell, "submit", "database", 1, DATABASE)
        command(cell, "remove", "m2")
        command(cell, "add", "m5", {"cpu": 8, "memory": 16, "has": []})
        show(cell)

        backup = Path(folder) / "cell.backup"
        paxos = [sys.executable, "-m", "paxos"]
        subprocess.run([*paxos, "backup", backup, "--nodes", masters[1].address], check=True)
        print("\nA dry run on a backup")
        print(f"{how_many_more(backup, WEB)} more web tasks would fit, by preempting batch tasks")
        print(f"{how_many_more(backup, WEB | {'priority': 0})} would fit without")
        show(cell)


if __name__ == "__main__":
    main()
