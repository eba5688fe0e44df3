"""What the nodes and the clients of one simulated run share."""

from collections import Counter
from collections.abc import Callable
from random import Random

from paxos.sim.audit import Audit
from paxos.sim.mail import Mail
from paxos.sim.network import Network
from paxos.sim.scheduler import Scheduler, Violation


class World:
    def __init__(self, seed: int, trace: Callable[[str], object] | None) -> None:
        self.random = Random(seed)
        self.scheduler = Scheduler()
        self.network = Network(self.scheduler, Random(self.random.getrandbits(64)))
        self.mail = Mail()
        self.audit = Audit()
        self.counters: Counter[str] = Counter()  # Of replicas that have died.
        self._trace = trace

    def note(self, text: str) -> None:
        if self._trace:
            self._trace(f"{self.scheduler.now:9.4f}  slot {len(self.audit.log):<4} {text}")

    def run(self, seconds: float) -> None:
        self.scheduler.run(seconds)

    def wait(self, condition: Callable[[], object], limit_s: float = 10.0, what: str = "") -> None:
        """Stop at the very step after which the condition holds."""
        if not self.scheduler.run(limit_s, condition):
            raise Violation(f"waited {limit_s:g} s for {what or 'a condition'}")
