"""Lost and damaged disks, and replicas too far behind for the log."""

from support.load import Load
from support.waiting import wait_until

MIB = 1 << 20


def identity(cluster, name):
    return cluster.members(cluster.leader())[name]["id"]


def test_every_disk_is_lost_in_turn(cluster):
    with Load(cluster.client()) as load:
        for node in cluster:
            before = identity(cluster, node.name)
            node.wipe()
            load.progress()
            cluster.start()
            assert identity(cluster, node.name) != before
    assert sorted(cluster.members()) == ["a", "b", "c"]


def damage(node, marker):
    """Flip a bit wherever the node has stored `marker`."""
    files = [path for path in node.data_dir.iterdir() if marker in path.read_bytes()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes().replace(marker, bytes([marker[0] ^ 1]) + marker[1:]))


def test_a_damaged_folder_is_set_aside_once_the_others_can_do_without_it(cluster):
    a, b, c = cluster
    db = cluster.client(c)
    db.save("fragile", "a value to damage")
    db.save("later", "so that the damage is not at the log's end")
    for node in cluster:
        node.kill()
    damage(c, b"a value to damage")

    c.start()
    wait_until(lambda: "damage" in c.log.replace(str(c.data_dir), ""), "it to notice")
    assert not list(c.data_dir.glob("damaged-*"))

    cluster.start()
    assert db.read("fragile").value == "a value to damage"
    assert list(c.data_dir.glob("damaged-1/*"))
    a.kill()
    cluster.client(b).save("after", "c votes again")


def test_a_replica_far_behind_gets_a_snapshot_and_survives_a_kill_during_it(cluster):
    behind = cluster.followers()[0]
    behind.kill()
    db = cluster.client()
    for number in range(96):  # more than the log keeps
        db.save(f"big/{number:02}", bytes([number]) * MIB)

    with Load(db) as load:
        behind.start()
        wait_until(lambda: "from a snapshot" in behind.log, "a snapshot to begin")
        behind.kill()
        cluster.start()

    assert "Installed a snapshot" in behind.log
    caught_up = cluster.client(behind)
    load.check(caught_up)
    intact = [d.value == bytes([n]) * MIB for n, d in enumerate(caught_up.list("big/"))]
    assert intact == [True] * 96
