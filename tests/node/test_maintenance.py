from types import SimpleNamespace

import pytest
from twisted.internet.task import Clock

from paxos import PaxosError, Unavailable, limits
from paxos.group.maintenance import Maintenance
from paxos.machine.base import StateMachine
from paxos.storage.folder import Identity
from support.machines import Copy


def test_a_snapshot_is_held_while_it_is_used_and_no_longer(tmp_path):
    clock, copy, token, answers = Clock(), Copy(tmp_path, StateMachine), bytes(16), []
    replica = SimpleNamespace(
        executor=copy.executor,
        state=copy.state,
        turn=SimpleNamespace(now=clock.seconds, later=clock.callLater),
    )
    verbs = Maintenance(replica, Identity("1f", "a", "full", "m:M")).verbs

    def ask(verb, *argument):
        verbs[verb]([token, *argument], lambda _, result: answers.append(result))
        return answers.pop()

    ask("hold", False)
    copy.apply(["mark", b"another caller's"])
    assert ask("mark", "a", False) is None
    for _ in range(3):
        copy.apply(["mark", token])
        clock.advance(limits.HELD_SNAPSHOT_IDLE_S * 0.9)
        assert ask("mark", "a", False) == 2
    with pytest.raises(Unavailable, match="another node"):
        ask("chunk", "b", 0, False)
    clock.advance(limits.HELD_SNAPSHOT_IDLE_S)
    with pytest.raises(PaxosError, match="start again"):
        ask("chunk", "a", 0, False)
    copy.close()
