"""A cell master in the manner of Borg's, as a replicated state machine. See cell_master.py.

The state holds "machine/NAME" and "task/JOB/INDEX". After each command, pending tasks are placed,
highest priority first. Every replica runs the same scheduler, and so places them alike.
"""

from typing import Any

from paxos import Conflict, InvalidRequest, NotFound, StateMachine

Row = dict[str, Any]

RESOURCES = ("cpu", "memory")
MAX_TASKS = 100  # in one job, since a command holds up the node while it runs
SPREADING = 0.5  # 0 packs machines tightly, and 1 keeps a job's tasks apart.


class Cell(StateMachine):
    def apply(self, command: Any) -> list[str]:
        """Returns what the scheduler did."""
        match command:
            case ["add", str(name), {"cpu": int(cpu), "memory": int(memory), "has": list()} as row]:
                _require(min(cpu, memory) > 0, "a machine needs some cpu and memory")
                self._create(f"machine/{name}", row)
            case ["remove", str(name)]:
                if self.state.pop(f"machine/{name}", None) is None:
                    raise NotFound(f"there is no machine {name!r}")
                for task in _running_on(name, self._all("task/")).values():
                    task["machine"] = None
            case [
                "submit",
                str(job),
                int(count),
                {"cpu": int(cpu), "memory": int(memory), "priority": int(), "needs": list()} as row,
            ]:
                _require(min(cpu, memory) > 0, "a task needs some cpu and memory")
                _require(0 < count <= MAX_TASKS, f"a job has 1 to {MAX_TASKS} tasks")
                for index in range(count):
                    self._create(f"task/{job}/{index}", {**row, "job": job, "machine": None})
            case _:
                raise InvalidRequest(f"not a well-formed add, remove or submit: {command!r:.200}")
        return self._schedule()

    def query(self, query: Any) -> dict[str, str | None]:
        """Where each task runs, or None while it is pending."""
        return {name: task["machine"] for name, task in self._all("task/").items()}

    def _schedule(self) -> list[str]:
        events: list[str] = []
        tasks, machines = self._all("task/"), self._all("machine/")
        # A victim has a lower priority, so its turn to be placed again is still to come.
        for name, task in sorted(tasks.items(), key=lambda item: -item[1]["priority"]):
            if task["machine"] is not None:
                continue
            offers = []  # The least harm wins, then the best score.
            for host, machine in machines.items():
                running = _running_on(host, tasks)
                if (victims := _victims(task, machine, running)) is not None:
                    harm = [running.pop(victim)["priority"] for victim in victims][::-1]
                    offers.append((harm, -_score(task, machine, running), host, victims))
            if offers:
                *_, task["machine"], victims = min(offers)
                for victim in victims:
                    tasks[victim]["machine"] = None
                    events.append(f"{name} preempts {victim}")
                events.append(f"{name} runs on {task['machine']}")
        return events

    def _create(self, key: str, row: Row) -> None:
        if key in self.state:
            raise Conflict(f"{key} exists")
        self.state[key] = row

    def _all(self, prefix: str) -> dict[str, Row]:
        return {key.removeprefix(prefix): self.state[key] for key in self.state.under(prefix)}


def _running_on(host: str, tasks: dict[str, Row]) -> dict[str, Row]:
    return {name: task for name, task in tasks.items() if task["machine"] == host}


def _victims(task: Row, machine: Row, running: dict[str, Row]) -> list[str] | None:
    """Feasibility: who must go, lowest priority first, for the task to fit. None if it cannot."""
    if any(need not in machine["has"] for need in task["needs"]):
        return None
    order = sorted(running, key=lambda name: running[name]["priority"])
    lower = sum(other["priority"] < task["priority"] for other in running.values())
    for count in range(lower + 1):
        if max(_shares(machine, [task, *map(running.__getitem__, order[count:])])) <= 1:
            return order[:count]
    return None


def _score(task: Row, machine: Row, running: dict[str, Row]) -> float:
    packing = sum(_shares(machine, [task, *running.values()])) / len(RESOURCES)
    siblings: int = sum(other["job"] == task["job"] for other in running.values())
    return (1 - SPREADING) * packing + SPREADING / (1 + siblings)


def _shares(machine: Row, tasks: list[Row]) -> list[float]:
    return [sum(task[resource] for task in tasks) / machine[resource] for resource in RESOURCES]


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidRequest(message)
