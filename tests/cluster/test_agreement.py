"""A state machine that breaks the rules is noticed without anybody asking."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from support.tally import ENV, MACHINE
from support.waiting import wait_until


def trouble(node):
    try:
        build_opener(ProxyHandler({})).open(f"http://{node.http}/health").close()
    except HTTPError as error:
        return error.read().decode()
    return ""


def test_the_one_replica_that_differs_is_named_and_fails_its_health_check(make_cluster):
    cluster = make_cluster(options=MACHINE, env=ENV, http=True)
    odd = cluster["c"]
    odd.kill()
    odd.env = odd.env | {"TALLY_WHIM": "1"}
    cluster.start()
    db = cluster.client()
    db.execute(1)
    wait_until(lambda: not any(map(trouble, cluster)))
    db.execute("whim")
    wait_until(lambda: "the state of c differs from that of a, b" in trouble(odd))
    wait_until(lambda: not trouble(cluster["a"]) and not trouble(cluster["b"]))
    assert "not deterministic" in odd.log
