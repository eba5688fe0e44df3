"""The Twisted protocols that play the roles of Paxos. Each says which messages it takes.

    this node                                             each peer
    ProposerProtocol  -- Prepare, Accept -->              AcceptorProtocol
                      <-- Promise, Accepted --
    LearnerProtocol   -- Fetch -->                        CatchUpProtocol
                      <-- Fetched --
    MonitorProtocol   -- Heartbeat, LeaseRequest -->      GrantorProtocol
                      <-- Grant --

Every node dials every other, so it holds both ends of all three connections. The last carries only
small messages, so that no value and no snapshot ever stands before a heartbeat or a lease. A node's
messages to itself go to the same handlers.
"""

from paxos.consensus import messages
from paxos.net.links import Handlers, Link
from paxos.replica import Replica


class ProposerProtocol(Link):
    """It sends Prepare and Accept to one acceptor, and takes the answers."""

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        return {
            messages.Promise: replica.paxos.handle_promise,  # Phase 1b.
            messages.Accepted: replica.paxos.handle_accepted,  # Phase 2b.
            messages.Nack: replica.paxos.handle_nack,
            messages.Hurry: replica.paxos.handle_hurry,
        }


class AcceptorProtocol(Link):
    """It takes Prepare and Accept from one proposer, and sends the answers."""

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        return {
            messages.Prepare: replica.paxos.handle_prepare,  # Phase 1a.
            messages.Accept: replica.handle_accept,  # Phase 2a, unless the disk is behind.
            # This is for the learner, but comes this way so as to follow its Accept.
            messages.Released: replica.paxos.handle_released,
            messages.TakeOver: replica.paxos.handle_take_over,
            messages.Forward: replica.router.handle_forward,
            messages.ChangeRequest: replica.admission.handle_change_request,
        }


class LearnerProtocol(Link):
    """It asks one peer for the released slots that this node has missed, or for a snapshot."""

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        return {
            messages.Fetched: replica.catch_up.handle_fetched,
            messages.Trimmed: replica.catch_up.handle_trimmed,
            messages.Chunk: replica.catch_up.handle_chunk,
        }


class CatchUpProtocol(Link):
    """It answers one learner."""

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        return {
            messages.Fetch: replica.catch_up_server.handle_fetch,
            messages.FetchChunk: replica.catch_up_server.handle_fetch_chunk,
        }


class MonitorProtocol(Link):
    """It sends one peer the messages that must be on time, and takes the answers."""

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        return {
            messages.PreVoted: replica.paxos.handle_pre_voted,
            messages.Grant: replica.handle_grant,
            messages.Invalidated: replica.paxos.handle_invalidated,
        }


class GrantorProtocol(Link):
    """It takes those messages from one peer, and answers from memory."""

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        return {
            messages.Heartbeat: replica.paxos.handle_heartbeat,
            messages.PreVote: replica.paxos.handle_pre_vote,
            messages.LeaseRequest: replica.paxos.handle_lease_request,
            messages.Invalidate: replica.paxos.handle_invalidate,
        }
