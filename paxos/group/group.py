"""All that a front may ask of a group."""

from paxos.group.maintenance import Maintenance
from paxos.replica import Replica
from paxos.storage.folder import Identity


class Group:
    def __init__(self, replica: Replica, identity: Identity) -> None:
        self.replica = replica
        self.maintenance = Maintenance(replica, identity)
