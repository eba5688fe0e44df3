"""Tells a story what the replicas and clients of a simulated cluster say."""

from collections.abc import Callable
from typing import Any

from helpers.narration import Story, show_batch
from paxos.consensus.messages import Grant, Heartbeat, LeaseRequest
from paxos.errors import PaxosError
from paxos.sim.client import Task
from paxos.sim.cluster import Cluster
from paxos.sim.mail import Letter

ROUTINE = (Heartbeat, LeaseRequest, Grant)  # Sent every 50 ms; they would drown the rest.


class Wiretap:
    def __init__(self, story: Story, cluster: Cluster) -> None:
        self.lose: Callable[[Letter], bool] = lambda letter: False
        self.hidden: tuple[type, ...] = ROUTINE
        self._story, self._cluster = story, cluster
        story.cast(["client", *cluster.hosts])
        story.show_value = show_batch
        story.show_node = lambda identity: next(
            name for name, host in cluster.hosts.items() if host.identity == identity
        )
        cluster.mail.hold(action=self._pass_on)

    def _pass_on(self, letter: Letter) -> bool:
        sender, to, message, _ = letter
        lost = self.lose(letter) or not self._cluster[to].up
        if not isinstance(message, self.hidden):
            self._story.message(sender, to, message, lost)
        return not lost

    def save(self, node: str, client: Any, key: str, value: str) -> Task:
        self._story.message("client", node, f"save {key}={value}")
        task: Task = client.save(key, value)
        return task

    def read(self, node: str, key: str, consistency: str = "current") -> None:
        self._story.message("client", node, f"read {key} ({consistency})")
        self.answer(node, self._cluster.client(node, 1.0).read(key, consistency=consistency))

    def answer(self, node: str, task: Task) -> None:
        """Run the cluster until this call ends."""
        try:
            result = self._cluster.finish(task)
        except PaxosError as error:
            text = type(error).__name__
        else:
            text = "saved" if isinstance(result, int) else f"{result.key}={result.value}"
        if self._cluster[node].up:
            self._story.message(node, "client", text)
        else:
            self._story.note("client", f"no answer from {node}: {text}")
