"""N, R and W: what a replica that is cut off may say, and what it costs the writers.

Of N = 3 replicas, a read asks R = 1, so a write must reach all W = 3, or wait until the lease of
the missing one has run out. These are whole replicas, on a simulated network and clock.
Heartbeats and lease renewals are not shown.
"""

from helpers.narration import Story, run
from helpers.wiretap import ROUTINE, Wiretap

from paxos.consensus.messages import PreVote
from paxos.sim.cluster import Cluster


def demo(story: Story) -> None:
    with Cluster(3) as cluster:
        a, _, c = cluster.form(leader="a")
        client = cluster.client("a")
        cluster.finish(client.save("colour", "none"))
        cluster.run(0.1)
        tap = Wiretap(story, cluster)
        tap.hidden = (*ROUTINE, PreVote)  # c will keep campaigning, unheard.

        def save(colour: str) -> None:
            began = cluster.scheduler.now
            tap.answer("a", tap.save("a", client, "colour", colour))
            story.note("client", f"{colour} took {(cluster.scheduler.now - began) * 1000:.0f} ms")

        story.chapter("All is well: a write reaches all three, and c answers alone")
        save("red")
        tap.read("c", "colour")

        lease_ms = a.paxos.timing.lease_s * 1000
        story.chapter(f"c is cut off. A write waits out its lease of {lease_ms:.0f} ms")
        tap.lose = lambda letter: "c" in (letter.sender, letter.to)
        save("green")

        story.chapter("c holds no lease now, so later writes do not wait")
        save("blue")

        story.chapter("c can tell the past, and knows that it cannot tell the present")
        tap.read("c", "colour", "stale")
        tap.read("c", "colour", "current")

        story.chapter("The network heals")
        tap.lose = lambda letter: False
        cluster.wait(c.paxos.reads.leased)
        story.note("c", "holds a lease again")
        tap.read("c", "colour", "stale")
        tap.read("c", "colour", "current")


if __name__ == "__main__":
    run(demo, __doc__)
