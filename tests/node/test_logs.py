"""What a daemon writes to its log, and whom it runs as."""

import os
import pwd
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from paxos import Conflict
from paxos.formats.frames import frame, pack
from paxos.launch import TWISTD
from support.cluster import Cluster
from support.ports import split
from support.waiting import wait_until
from support.web import fetch

SECRET = "swordfish"


def test_logs_are_quiet_when_healthy_name_trouble_and_hold_no_values(make_cluster):
    # Long time-outs, so that a busy machine does not count as trouble.
    cluster = make_cluster(http=True, options=["--time-scale", 5])
    leader = cluster.leader()
    db = cluster.client(leader)
    db.save("k", SECRET)
    before = [node.log for node in cluster]
    for _ in range(100):
        db.save("k", SECRET)
        db.append("log", SECRET)
        assert db.read("k").value == SECRET
    with pytest.raises(Conflict):
        db.save("k", SECRET, if_revision=0)
    assert fetch(leader, "/docs/k", "PUT", SECRET).status == 200
    assert [node.log for node in cluster] == before

    with socket.create_connection(split(leader.address)) as stranger:
        stranger.sendall(frame(pack(["peer", 99])))
        wait_until(lambda: "Refused a connection" in leader.log, "a line for the refusal")
    lagging = cluster.followers()[0]
    lagging.kill()
    for _ in range(3):
        db.save("k", SECRET)
    lagging.start()
    wait_until(lambda: "Caught up: fetched" in lagging.log, "a line for the catch-up")
    seen = len(leader.log)
    for node in cluster.followers():
        node.kill()
    wait_until(lambda: "Lost the read lease" in leader.log[seen:], "a line for the lease")
    assert not [node.name for node in cluster if SECRET in node.log]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can change user")
def test_with_uid_the_node_and_its_files_belong_to_that_user():
    nobody = pwd.getpwnam("nobody")
    uid, gid = nobody.pw_uid, nobody.pw_gid
    for needed in (os.__file__, pytest.__file__, __file__):
        if subprocess.run(["test", "-r", needed], user=uid, group=gid, extra_groups=[]).returncode:
            pytest.skip(f"other users cannot read {needed}")
    twistd = [*TWISTD, f"--uid={uid}", f"--gid={gid}"]
    # Only their owner can enter pytest's own folders.
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), 1, twistd=twistd) as one:
        os.chown(folder, uid, gid)
        one.start().client().save("k", 1)
        node = one["a"]
        status = Path(f"/proc/{node.pid}/status").read_text()
        assert re.search(r"Uid:(.*)", status)[1].split() == [str(uid)] * 4
        node.stop()
        assert {path.stat().st_uid for path in (node.data_dir, *node.data_dir.iterdir())} == {uid}
        assert one.start().client().read("k").value == 1
