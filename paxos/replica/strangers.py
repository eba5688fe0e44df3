"""What a node that is no member may say.

It may be a member by a change that this node has missed, even the leader, so it must be heard. But
it may also be any program that reached the port, so it gets no trust that would spare a check.
"""

from functools import partial

from paxos.consensus.acceptor import MAX_VOTES, Acceptor
from paxos.consensus.messages import Accept, Fetched, Message, Promise
from paxos.formats.entries import is_value
from paxos.machine.executor import Executor

MAX_ROUNDS_MISSED = 2**32  # A leap to the last round would leave no ballot to outbid it with.


def is_plausible(message: Message, acceptor: Acceptor, executor: Executor) -> bool:
    promised = acceptor.promised
    fit = partial(is_value, knows=executor.knows, newest=executor.newest)
    for name in ("ballot", "promised"):
        if getattr(message, name, promised).round > promised.round + MAX_ROUNDS_MISSED:
            return False
    match message:
        case Accept():  # The next leader would have to fill every slot below this one.
            return message.slot <= acceptor.released + MAX_VOTES and fit(message.value)
        case Fetched():
            return all(map(fit, message.values))
    return not isinstance(message, Promise)  # Only voters are asked for one.
