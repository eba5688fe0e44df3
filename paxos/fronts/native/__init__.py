"""The side of a node that faces clients."""

from paxos.fronts.native.server import ClientServer

__all__ = ["ClientServer"]
