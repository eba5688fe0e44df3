"""For testing programs that use paxos. See docs/your-tests.md."""

from paxos.testing.cluster import Cluster
from paxos.testing.machine import Harness
from paxos.testing.store import Store

__all__ = ["Cluster", "Harness", "Store"]
