"""The side of a node that faces clients."""

from paxos.node.clients.server import ClientServer

__all__ = ["ClientServer"]
