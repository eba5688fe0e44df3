"""The simulated world must be as harsh, and as orderly, as it claims."""

from random import Random

import pytest
from twisted.internet.protocol import Protocol

from paxos.formats.frames import frame
from paxos.sim.disk import Backend, Disk
from paxos.sim.network import Network
from paxos.sim.scheduler import Process, Scheduler
from paxos.sim.worker import Worker


class Recorder(Protocol):
    data, lost = b"", False

    def dataReceived(self, data):
        self.data += data

    def connectionLost(self, reason):
        self.lost = True


@pytest.fixture
def pair():
    scheduler = Scheduler()
    network = Network(scheduler, Random(1))
    near, far = Recorder(), Recorder()
    network.listen(Process(scheduler, "b"), "b:1", lambda: far)
    network.connect(Process(scheduler, "a"), "b:1", near, pytest.fail)
    assert scheduler.run(1, lambda: near.connected)
    return scheduler, network, near, far


def test_a_stream_keeps_its_order_through_loss_and_a_one_way_cut(pair):
    scheduler, network, near, far = pair
    network.loss = network.splits = 0.5
    frames = [frame(b"%d" % number) for number in range(40)]
    near.transport.write(b"".join(frames[:20]))
    network.set_cuts({("a", "b")})
    near.transport.write(b"".join(frames[20:]))
    far.transport.write(frames[0])
    scheduler.run(1)
    assert (far.data, near.data) == (b"".join(frames[:20]), frames[0])
    network.set_cuts(set())
    scheduler.run(1)
    assert far.data == b"".join(frames)


@pytest.mark.parametrize("silently", [False, True])
def test_only_a_killed_process_closes_its_connections(pair, silently):
    scheduler, network, near, far = pair
    far.transport.process.alive = False
    network.drop_sockets(far.transport.process, silently)
    scheduler.run(1)
    assert near.lost != silently


def test_a_power_cut_keeps_what_was_synced_and_any_part_of_the_rest():
    outcomes = set()
    for seed in range(200):
        disk = Disk()
        disk.create("kept")
        disk.pwrite("kept", 0, b"s" * 512)
        disk.sync("kept")
        disk.sync_folder()
        disk.pwrite("kept", 512, b"a" * 512 + b"b" * 512)
        disk.create("new")
        disk.lose_power(Random(seed), 0.5)
        data = disk.pread("kept", 0, 2048)
        assert data.startswith(b"s" * 512)
        outcomes.add((b"a" * 512 in data, b"b" * 512 in data, "new" in disk.list()))
    assert len(outcomes) == 8


def test_a_backend_keeps_only_commits_and_its_views_stand_still():
    backend = Backend(Disk())
    backend.write([(b"a", b"1")])
    backend.commit()
    view = backend.view()
    backend.write([(b"b", b"2")])
    backend.reopen()
    backend.write([(b"c", b"3")], deleted=[b"a"])
    backend.commit()
    assert list(view.scan(b"")) == [(b"a", b"1")]
    assert list(backend.view().scan(b"")) == [(b"c", b"3")]


def test_a_held_worker_finishes_nothing_and_then_everything_in_order():
    scheduler, done = Scheduler(), []
    worker = Worker(Process(scheduler, "a"), Random(1).random)
    worker.run(lambda: 0, done.append)
    worker.hold()
    worker.run(lambda: 1, done.append, wait_s=5)
    scheduler.run(10)
    assert done == []
    worker.release()
    scheduler.run(10)
    assert done == [0, 1]


def test_the_world_goes_on_while_a_process_is_frozen_in_mid_step():
    scheduler, seen = Scheduler(), []
    frozen, other = Process(scheduler, "a"), Process(scheduler, "b")
    frozen.stall_s = 1.0
    frozen.call_later(0.1, lambda: seen.append(round(frozen.now(), 3)))
    frozen.call_later(0.2, lambda: seen.append(round(frozen.now(), 3)))
    other.call_later(0.5, lambda: seen.append("other"))
    scheduler.run(2)
    assert seen == ["other", 0.1, 1.1]
