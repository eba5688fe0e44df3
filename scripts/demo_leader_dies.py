"""A leader dies with two writes in flight. Its successor finishes one and buries the other.

These are three whole replicas, on a simulated network and disks. Heartbeats and lease renewals
are not shown.
"""

from helpers.narration import Story, run
from helpers.wiretap import ROUTINE, Wiretap

from paxos.consensus.messages import Accept, Accepted, Fetch, Fetched, PreVote
from paxos.sim.cluster import Cluster


def demo(story: Story) -> None:
    with Cluster(3) as cluster:
        a, b, _ = cluster.form(leader="a")
        client = cluster.client("a", timeout_s=1.0)
        cluster.finish(client.save("w", "0"))
        cluster.run(0.1)
        tap = Wiretap(story, cluster)

        story.chapter("An ordinary write")
        tap.answer("a", tap.save("a", client, "w", "1"))
        cluster.run(0.1)

        story.chapter("The network fails: x reaches nobody, and y only b")
        hole = a.paxos.acceptor.top + 1
        tap.lose = lambda letter: (
            isinstance(letter.message, Accepted)
            or (
                isinstance(letter.message, Accept)
                and (letter.to, letter.message.slot) != ("b", hole + 1)
            )
        )
        writes = []
        for key in "xy":
            writes.append(tap.save("a", client, key, "1"))
            cluster.run(0.02)
        a.cut_power()
        story.note("a", "loses power")
        tap.lose = lambda letter: letter.sender == "c" and isinstance(letter.message, PreVote)

        story.chapter("b takes over: y may have been chosen, and x cannot have been")
        tap.hidden = (*ROUTINE, Fetch, Fetched)  # With no leader, followers ask around for news.
        cluster.elect("b")
        for write in writes:
            tap.answer("a", write)
        for key in "xy":
            tap.read("c", key)

        story.chapter("a returns, with its old vote for x still on its disk")
        tap.hidden = ROUTINE
        a.start()
        cluster.wait(lambda: a.serving and a.replica.executor.applied == b.replica.executor.applied)
        for key in "xy":
            tap.read("a", key)
        cluster.run(2.0)
        story.note("a", f"follows {a.replica.status()['leader']}")


if __name__ == "__main__":
    run(demo, __doc__)
