"""Mirrors, registrations and work queues, once for all three clients."""

from collections.abc import Mapping

from paxos.client.recipes.mirror import Mirror
from paxos.client.recipes.queue import Queue
from paxos.client.recipes.registration import Registration
from paxos.client.renewal import LeaseOwner


class Recipes(LeaseOwner):
    """A client's methods for mirrors, registrations and work queues."""

    def mirror(self, prefix: str = "", *, selector: str | None = None) -> Mirror:
        """A live local mapping of the keys under a prefix to their values. Open it with `with`."""
        return Mirror(self, prefix, selector)

    def register(
        self, key: str, value: object, ttl: float = 10.0, *, labels: Mapping[str, str] | None = None
    ) -> Registration:
        """A document that is there while this process is alive and in touch. Open it with `with`.

        It outlives a process that dies by about `ttl` seconds, and comes back after an outage.
        """
        return Registration(self, key, value, ttl, labels)

    def queue(self, name: str) -> Queue:
        """A work queue, whose jobs return if their worker raises or dies."""
        return Queue(self, name)
