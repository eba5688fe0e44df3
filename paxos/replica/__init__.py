"""One replica: a participant in Paxos, joined to its log, its state machine and its peers.

No part holds the whole replica. Each is handed what it needs, and reports upward by callbacks.
"""

from paxos.replica.replica import Replica

__all__ = ["Replica"]
