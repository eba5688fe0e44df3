"""Three real twistd daemons keep a document through kill -9 of their leader.

They run on free loopback ports, in a temporary folder. The lines are the client's calls.
"""

import time

from helpers.narration import Story, run

from paxos import Client
from paxos.bench.scratch import scratch_cluster
from paxos.launch import Daemon

TIMEOUT_S = 30.0


def demo(story: Story) -> None:
    def save(node: Daemon, value: str) -> None:
        with Client(node.address, TIMEOUT_S) as db:
            story.message("client", node.name, f"save motto={value}")
            began = time.monotonic()
            revision = db.save("motto", value)
            took_ms = (time.monotonic() - began) * 1000
            story.message(node.name, "client", f"revision {revision}, after {took_ms:.0f} ms")

    def read(node: Daemon) -> None:
        with Client(node.address, TIMEOUT_S) as db:
            story.message("client", node.name, "read motto")
            story.message(node.name, "client", f"motto={db.read('motto').value}")
            story.note(node.name, f"the leader is {db.status()['leader']}")

    with scratch_cluster() as nodes:
        leader, follower, _ = nodes
        story.cast(["client", *sorted(node.name for node in nodes)])

        story.chapter("Save")
        for node in nodes:
            story.note(node.name, f"process {node.pid} at {node.address}")
        save(leader, "before")
        read(follower)

        story.chapter("Kill the leader, and save again at once")
        leader.kill()
        story.note(leader.name, f"kill -9 {leader.pid}")
        save(follower, "after")

        story.chapter("Restart it with the same command, and read everywhere")
        leader.start()
        for node in nodes:
            read(node)


if __name__ == "__main__":
    run(demo, __doc__)
