import logging
import subprocess
import sys
from contextlib import suppress

import pytest

from paxos import OutcomeUnknown, Unavailable
from paxos.client import log
from support.ports import free_address
from support.waiting import wait_until


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.DEBUG, "paxos.client")
    return lambda level: [each.getMessage() for each in caplog.records if each.levelname == level]


def test_a_failover_an_outage_and_its_end_are_each_told_once(
    cluster, caplog, said, pool, monkeypatch
):
    monkeypatch.setattr(log, "REPEAT_S", 600.0)
    first = cluster.followers()[0]
    others = [node for node in cluster if node is not first]
    db = cluster.client(first, *others, timeout=1.0)

    def save(_=None):
        with suppress(Unavailable, OutcomeUnknown):
            return db.save("secret key", "secret value")

    wait_until(save)
    caplog.clear()
    first.kill()
    wait_until(save)
    assert any(f"Leaving {first.address}" in line for line in said("INFO"))
    assert any(line.startswith("Moved to") for line in said("INFO"))
    assert not said("WARNING")

    others[0].kill()
    wait_until(lambda: not any([*pool.map(save, range(8))]) and said("WARNING"), "a warning")
    assert not any([*pool.map(save, range(8))])
    first.start()
    wait_until(lambda: all([*pool.map(save, range(8))]), "the cluster to be back")
    began, ended = said("WARNING")
    assert "No node can serve" in began and first.address in began
    assert "serves again" in ended
    assert len(caplog.records) <= 2 + 3 * 3
    assert "secret" not in caplog.text


def test_nothing_is_printed_unless_the_program_sets_up_logging():
    program = f"""
import contextlib, logging, paxos, paxos.client.log
paxos.client.log.OUTAGE_S = 0
for _ in range(2):
    with contextlib.suppress(paxos.Unavailable):
        paxos.Client({free_address()!r}, timeout=0.5).read("k")
    logging.basicConfig(format="%(name)s %(levelname)s")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "paxos.client WARNING\n"
