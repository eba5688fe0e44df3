"""One replica: the consensus roles, joined to the log, the state machine and the peers."""

from paxos.replica.replica import Replica

__all__ = ["Replica"]
