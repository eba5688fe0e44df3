import json

from paxos.limits import DEFAULT_HISTORY_BYTES, DEFAULT_HISTORY_VERSIONS


def test_retention_is_shown_and_each_bound_is_set_alone(paxos, db):
    def bounds(*options):
        facts = json.loads(paxos("retention", "--json", *options).stdout)
        return facts["versions"], facts["bytes"]

    first = db.save("k", 1)
    db.save("k", 2)
    shown = paxos("retention").stdout.splitlines()
    assert shown[1].split() == ["versions", "1", str(DEFAULT_HISTORY_VERSIONS)]
    assert bounds("--versions", 7) == (7, DEFAULT_HISTORY_BYTES)
    assert bounds("--bytes", 5000) == bounds() == (7, 5000)
    paxos("read", "k", "--at", first)
    assert bounds("--versions", 0) == (0, 5000)
    assert "no longer kept" in paxos("read", "k", "--at", first, status=1).stderr
    paxos("retention", "--versions", -1, status=2)
