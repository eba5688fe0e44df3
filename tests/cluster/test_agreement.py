"""A state machine that breaks the rules is noticed without anybody asking."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from paxos import Unavailable
from paxos.limits import MAX_SET_ASIDE
from support.tally import ENV, MACHINE
from support.waiting import wait_until


def trouble(node):
    try:
        build_opener(ProxyHandler({})).open(f"http://{node.http}/health").close()
    except HTTPError as error:
        return error.read().decode()
    return ""


def test_a_replica_that_keeps_differing_is_mended_only_so_often(make_cluster):
    cluster = make_cluster(start=False, options=MACHINE, env=ENV, http=True)
    odd = cluster["c"]
    usual, odd.env = odd.env, odd.env | {"TALLY_WHIM": "1"}
    db = cluster.start().client()
    db.execute(1)
    steady = cluster.client(cluster["a"])
    wait_until(lambda: steady.execute("whim") or "delete a damaged-N" in odd.log, "it to give up")
    assert "the state of c differs from that of" in trouble(odd)
    assert len(list(odd.data_dir.glob("damaged-*"))) == MAX_SET_ASIDE
    with pytest.raises(Unavailable, match="differs"):
        cluster.client(odd, timeout=0.5).query(None, consistency="stale")
    assert db.execute(1) == 2 and not trouble(cluster["a"]) and not trouble(cluster["b"])

    odd.wipe()
    odd.env = usual
    assert cluster.start().client(odd).query(None) == 2
