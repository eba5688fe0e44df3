"""State machines for daemons to load with --machine."""

import os
import time
from pathlib import Path

from paxos import StateMachine


class Tally(StateMachine):
    def apply(self, command):
        if command == "fail":
            self.state["total"] = -1
            raise ValueError("as asked")
        if command == "clock":  # Breaks the rules.
            self.state["when"] = time.time_ns()
        elif command == "whim":  # Likewise, on one node alone.
            self.state["whim"] = "TALLY_WHIM" in os.environ and time.time_ns()
        else:
            self.state["total"] = self.state.get("total", 0) + command
            return self.state["total"]

    def query(self, query):
        return self.state.get("total", 0)


MACHINE = ("--machine", "support.tally:Tally")
ENV = {"PYTHONPATH": str(Path(__file__).parents[1])}
