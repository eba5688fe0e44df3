import signal
import subprocess

import pytest

from paxos.launch import spawn
from support.cluster import PAXOS


def holder(cluster, key, script, *options):
    command = [
        *PAXOS,
        "lock",
        key,
        "--nodes",
        cluster.addresses,
        *options,
        "--",
        "sh",
        "-c",
        script,
    ]
    return spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_the_command_gets_a_rising_token_and_gives_its_status(shared_cluster):
    arguments = ["lock", "job", "--wait", 0, "--", "sh", "-c", "echo $PAXOS_LOCK_TOKEN; exit 7"]
    first, second = (int(shared_cluster.cli(*arguments, status=7).stdout) for _ in range(2))
    assert first < second


def test_a_missing_command_frees_the_lock(paxos, db):
    assert "no-such-program" in paxos("lock", "job", "no-such-program", status=1).stderr
    assert db.leader("job") is None


def test_a_holder_excludes_others_until_it_is_told_to_stop(shared_cluster, paxos, db):
    with holder(shared_cluster, "busy", "echo running; sleep 60") as process:
        assert process.stdout.readline() == b"running\n"
        paxos("lock", "busy", "--wait", 0, "true", status=4)
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert db.leader("busy") is None


@pytest.mark.parametrize("trap", ["", "trap '' TERM;"])
def test_losing_the_lock_stops_the_command_and_its_children(shared_cluster, db, trap):
    script = f"{trap} sleep 60 & echo running; wait; echo finished"
    with holder(shared_cluster, "lost", script, "--ttl", "1.5") as process:
        assert process.stdout.readline() == b"running\n"
        process.send_signal(signal.SIGSTOP)
        with db.lock("lost"):
            process.send_signal(signal.SIGCONT)
            output, error = process.communicate(timeout=30)  # ends once `sleep` lets go of the pipe
    assert (process.returncode, output) == (4, b"")
    assert b"was lost" in error


def test_killing_the_holder_kills_the_command_and_its_children(shared_cluster, db):
    with holder(shared_cluster, "killed", "sleep 60 & echo running; wait", "--ttl", "1") as process:
        assert process.stdout.readline() == b"running\n"
        assert db.leader("killed") is not None
        process.kill()
        assert process.communicate(timeout=30) == (b"", b"")  # ends once `sleep` lets go
    with db.lock("killed"):
        pass


def test_permits_let_several_hold_it(paxos, db):
    command = "lock", "gpus", "--permits", 2, "--wait", 0, "true"
    with db.semaphore("gpus", 2):
        paxos(*command)
        with db.semaphore("gpus", 2):
            paxos(*command, status=4)
