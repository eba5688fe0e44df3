import contextlib
import itertools
from functools import partial
from random import Random

import pytest

from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.host import InlineWorker
from paxos.storage.disk import Damage, RealDisk
from paxos.storage.log import AcceptorLog
from paxos.storage.reach import BEGUN
from paxos.tuning import Tuning
from support.storage import ManualClock, ManualWorker, MemoryDisk

LOW, HIGH = Ballot(1, "a"), Ballot(2, "b")
FIRST = "log-0000000001"
EVERYTHING = 1 << 30


def open_log(disk, checkpointed=0, worker=None, clock=None, segment_bytes=4096, salt=b"me"):
    worker, clock = worker or InlineWorker(), clock or ManualClock()
    return AcceptorLog(disk, worker, clock, salt, checkpointed, Tuning(segment_bytes=segment_bytes))


def sync(log):
    log.sync(lambda: None)


def value_of(slot):
    return b"%d," % slot * (slot % 7 * 60)


def append(log, slots):
    for slot in slots:
        log.accept(slot, LOW, value_of(slot))
        log.release(slot)
        sync(log)


def flipped(contents, name, offset, bits=0):
    data = bytearray(contents[name])
    data[offset] ^= bits or 1 << offset % 8
    return MemoryDisk({**contents, name: data})


def test_a_restart_finds_the_promise_the_votes_and_the_released_values(tmp_path):
    disk = RealDisk(tmp_path)
    log = open_log(disk)
    assert (log.promised, log.released, log.votes) == (NO_BALLOT, 0, {})
    append(log, range(1, 30))
    log.accept(31, LOW, b"lost")
    log.accept(31, HIGH, b"vote")  # No Prepare for HIGH was seen.
    sync(log)
    disk.close()
    log = open_log(RealDisk(tmp_path))
    assert (log.promised, log.released, log.votes) == (HIGH, 29, {31: (HIGH, b"vote")})
    assert log.read(1, EVERYTHING) == [value_of(slot) for slot in range(1, 30)]
    assert log.read(3, 1) == [value_of(3)]
    assert log.read(30, EVERYTHING) == []


def test_syncs_share_a_group_and_answer_in_order():
    worker, clock, answers = ManualWorker(), ManualClock(), []
    log = open_log(MemoryDisk(), worker=worker, clock=clock)
    for slot in (1, 2, 3):
        log.accept(slot, LOW, b"12345")
        log.sync(lambda slot=slot: answers.append(slot))
        log.sync(lambda slot=slot: answers.append(-slot))  # A duplicate waits for the original.
    log.release(3)
    clock.time = 7.0
    assert (answers, log.unsynced_bytes, log.stalled_s()) == ([], 15, 7.0)
    assert log.read(1, EVERYTHING) == [b"12345"] * 3
    worker.step()
    assert answers == [1, -1]
    worker.step()
    assert (answers, log.unsynced_bytes, log.stalled_s()) == ([1, -1, 2, -2, 3, -3], 0, 0.0)


def test_a_long_chain_of_quick_syncs_does_not_recurse():
    log = open_log(MemoryDisk())

    def again():
        if log.released < 3000:
            log.accept(log.released + 1, LOW, b"")
            log.release(log.released + 1)
            log.sync(again)

    again()
    assert log.released == 3000


def test_an_idle_log_stops_writing():
    disk = MemoryDisk()
    log = open_log(disk)
    append(log, [1])
    log.tick()
    disk.steps_left = 0
    log.tick()
    assert disk.steps_left == 0


def test_a_fetched_value_stands_against_earlier_and_later_votes():
    disk = MemoryDisk()
    log = open_log(disk)
    log.accept(1, LOW, b"early")
    log.learn(1, b"chosen")
    log.release(1)
    log.accept(1, HIGH, b"late")
    sync(log)
    for each in (log, open_log(disk)):
        assert (each.read(1, EVERYTHING), each.promised, each.votes) == ([b"chosen"], HIGH, {})


def test_a_slot_with_no_value_cannot_be_released():
    with pytest.raises(RuntimeError, match="slot 1"):
        open_log(MemoryDisk()).release(1)


def test_a_vote_that_the_checkpoint_overtook_is_never_served():
    disk = MemoryDisk()
    log = open_log(disk)
    log.accept(1, LOW, b"lost")
    log.accept(2, LOW, b"chosen")
    sync(log)
    log = open_log(disk, checkpointed=1)
    assert (log.released, log.read(1, EVERYTHING), list(log.votes)) == (1, [], [2])
    log.release(2)
    sync(log)
    log = open_log(disk, checkpointed=1)
    assert (log.read(1, EVERYTHING), log.read(2, EVERYTHING)) == ([], [b"chosen"])


def test_a_snapshot_keeps_the_promise_and_later_votes():
    disk = MemoryDisk()
    log = open_log(disk)
    append(log, [1, 2])
    log.accept(50, LOW, b"covered")
    log.accept(101, HIGH, b"later")
    log.skip(100)
    sync(log)
    log = open_log(disk, checkpointed=100)
    assert (log.first, log.promised, log.votes) == (101, HIGH, {101: (HIGH, b"later")})


def before_and_after_a_last_group():
    disk = MemoryDisk()
    log = open_log(disk)
    log.accept(1, LOW, b"safe")
    sync(log)
    before = disk.contents()
    log.accept(2, HIGH, b"x" * 1900)
    sync(log)
    return disk, log, before


def check_only_the_last_group_is_gone(disk):
    log = open_log(disk)
    assert (log.promised, log.votes) == (LOW, {1: (LOW, b"safe")})
    log.accept(2, LOW, b"again")
    sync(log)
    assert open_log(disk).votes[2] == (LOW, b"again")


def test_a_last_group_garbled_before_its_sync_is_dropped():
    disk, _, before = before_and_after_a_last_group()
    contents = disk.contents() | {BEGUN: before[BEGUN]}
    for offset in range(1024, contents[FIRST].rindex(b"x")):
        if offset not in range(1024 + 20, 1024 + 24):  # Only a mend needs the hash.
            check_only_the_last_group_is_gone(flipped(contents, FIRST, offset, 0xFF))
        if offset >= len(before[FIRST]):  # The file had yet to grow.
            torn = {**contents, FIRST: contents[FIRST][:offset]}
            check_only_the_last_group_is_gone(MemoryDisk(torn))


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_log_cut_at_any_offset_is_damage_unless_it_has_lost_nothing(power_cut):
    open_large = partial(open_log, segment_bytes=1 << 16)
    disk = MemoryDisk()
    log = open_large(disk)
    append(log, range(1, 9))
    log.accept(9, HIGH, b"vote")
    sync(log)
    contents = disk.contents() | ({BEGUN: disk.files[BEGUN].synced} if power_cut else {})
    newest, outcomes = max(name for name in contents if name.startswith("log-")), set()
    for size in range(len(contents[newest])):
        try:
            votes = open_large(MemoryDisk({**contents, newest: contents[newest][:size]})).votes
        except Damage:
            outcomes.add("damage")
        else:
            outcomes.add(votes[9])
    assert outcomes == {"damage", (HIGH, b"vote")}


def test_a_skip_leaves_the_records_under_it_to_be_listed():
    disk = MemoryDisk()
    log = open_log(disk)
    append(log, [1])
    log.learn(2, b"learnt")
    log.release(2)
    log.accept(5, HIGH, b"vote")
    log.skip(7)
    sync(log)
    for each in (log, open_log(disk, 7)):
        assert each.passed(2, EVERYTHING) == (7, [(2, None, b"learnt"), (5, HIGH, b"vote")])
        assert each.passed(2, 1) == (4, [(2, None, b"learnt")])
        assert each.passed(8, EVERYTHING) == (0, [])
    append(log, range(8, 40))
    log.trim(39)
    assert log.passed(2, EVERYTHING) == (0, [])


def test_a_last_group_with_one_bit_flipped_is_mended_though_its_note_was_lost():
    disk, _, before = before_and_after_a_last_group()
    contents = disk.contents() | {BEGUN: before[BEGUN]}
    for offset in range(1024, contents[FIRST].rindex(b"x") + 1):
        disk = flipped(contents, FIRST, offset)
        log = open_log(disk)
        log.promise(Ballot(3, "c"))
        sync(log)
        assert open_log(disk).votes[2] == (HIGH, b"x" * 1900)


def test_the_sectors_of_a_last_group_may_land_in_any_order():
    disk, _, before = before_and_after_a_last_group()
    new = disk.contents()[FIRST]
    for landed in list(itertools.product([False, True], repeat=4))[:-1]:
        sectors = [new[n * 512 :][:512] if it else bytes(512) for n, it in enumerate(landed, 2)]
        torn = before[FIRST][:1024] + b"".join(sectors)
        check_only_the_last_group_is_gone(MemoryDisk({**before, FIRST: torn}))


def test_no_flipped_bit_passes_for_a_tear():
    disk = MemoryDisk()
    log = open_log(disk)
    append(log, range(1, 9))
    log.accept(9, HIGH, b"vote")
    sync(log)
    contents, found = disk.contents(), 0
    assert "log-0000000002" in contents
    for name, data in contents.items():
        for offset in range(len(data)):
            try:
                log = open_log(flipped(contents, name, offset))
            except Damage:
                found += 1
            else:  # Padding, or a note of the reach.
                assert (log.promised, log.votes) == (HIGH, {9: (HIGH, b"vote")})
                assert log.read(1, EVERYTHING) == [value_of(slot) for slot in range(1, 9)]
    assert found > sum(len(value_of(slot)) for slot in range(1, 9))


def test_a_value_that_rots_while_the_node_runs_is_not_served():
    disk = MemoryDisk()
    log = open_log(disk)
    append(log, [1, 2])
    disk.files[FIRST].data[600] ^= 1
    with pytest.raises(Damage, match=FIRST):
        log.read(1, EVERYTHING)


def test_a_missing_or_emptied_segment_is_damage():
    disk = MemoryDisk()
    append(open_log(disk), range(1, 17))
    contents = disk.contents()
    names = [name for name in contents if name.startswith("log-")]
    assert len(names) >= 4
    for gone in [*([name] for name in names), names]:
        rest = {name: data for name, data in contents.items() if name not in gone}
        for files in (rest, rest | dict.fromkeys(gone, b"")):
            with pytest.raises(Damage):
                open_log(MemoryDisk(files))


def test_a_value_cannot_pass_for_a_group():
    other = MemoryDisk()
    append(open_log(other, salt=b"other"), [1, 2, 3])
    disk = MemoryDisk()
    append(open_log(disk), [1])
    disk.pwrite(FIRST, 1536, other.contents()[FIRST][1536:])
    assert open_log(disk).released == 1


def test_trimming_recycles_segments_and_keeps_a_tail_and_the_promise():
    disk = MemoryDisk()
    log = open_log(disk)
    log.promise(HIGH)
    files = set()
    for slot in range(1, 400):
        append(log, [slot])
        log.trim(slot)
        files |= set(disk.files.values())
        restarted = open_log(MemoryDisk(disk.contents()), checkpointed=slot)
        assert (restarted.promised, restarted.released, restarted.votes) == (HIGH, slot, {})
    assert len(files) <= 6
    assert 370 < log.first < 395
    assert log.read(log.first - 1, EVERYTHING) == []
    assert log.read(log.first, EVERYTHING) == [value_of(slot) for slot in range(log.first, 400)]
    with pytest.raises(Damage, match="the state ends at slot 100"):
        open_log(disk, checkpointed=100)


def test_trimming_spares_a_live_vote():
    disk = MemoryDisk()
    log = open_log(disk)
    log.accept(1000, LOW, b"live")
    append(log, range(1, 100))
    log.trim(99)
    assert open_log(disk, checkpointed=99).votes == {1000: (LOW, b"live")}


@pytest.mark.parametrize("power_cut", [True, False])
def test_nothing_acknowledged_is_lost_wherever_the_disk_fails(power_cut):
    for seed in range(150):
        random, disk, acknowledged, checkpointed = Random(seed), MemoryDisk(), [0], 0
        for steps in (seed, *(random.randrange(60) for _ in range(5))):
            disk.steps_left = steps
            with contextlib.suppress(OSError):
                log = open_log(disk, checkpointed)
                for slot in itertools.count(log.released + 1):
                    log.accept(slot, Ballot(slot, "a"), value_of(slot))
                    log.sync(lambda slot=slot, into=acknowledged: into.append(slot))
                    log.release(slot)
                    if random.random() < 0.2:
                        log.tick()
                    if random.random() < 0.2:
                        checkpointed = slot
                        log.trim(slot)
            if power_cut:
                disk = disk.crash(random)
            log = open_log(MemoryDisk(disk.contents()), checkpointed)
            held = dict(enumerate(log.read(log.first, EVERYTHING), log.first))
            held |= {slot: value for slot, (_, value) in log.votes.items()}
            assert log.promised.round >= max(acknowledged)
            assert held.keys() >= set(range(checkpointed + 1, max(acknowledged) + 1))
            assert held == {slot: value_of(slot) for slot in held}
        assert max(acknowledged) > 5


def test_what_a_restart_found_unsynced_survives_a_later_power_cut():
    for seed in range(20):
        disk = MemoryDisk()
        log = open_log(disk)
        log.accept(1, LOW, b"x" * 2000)
        disk.steps_left = 1  # Killed between the write and its sync.
        with pytest.raises(OSError, match="No space"):
            sync(log)
        disk.steps_left = 100
        assert 1 in open_log(disk).votes
        assert 1 in open_log(disk.crash(Random(seed))).votes
