"""`--etcd`, as an operator meets it."""

import subprocess
import sys

import pytest

from paxos.errors import StartError
from paxos.machine.base import StateMachine
from paxos.node.config import configure
from paxos.node.service import NodeService
from support.waiting import wait_until

LOCAL = {"name": "a", "cluster": "a=127.0.0.1:7401", "etcd": "127.0.0.1:2379"}


@pytest.mark.parametrize(
    ("etcd", "url"),
    [
        (None, ""),
        ("10.1.1.1:2379", "https://10.1.1.1:2379"),
        ("0.0.0.0:2379", "https://a.example:2379"),
        ("[::]:2379", "https://a.example:2379"),
    ],
)
def test_the_url_is_one_that_clients_can_dial(etcd, url):
    assert configure(name="a", cluster="a=a.example:7401", tls_dir="tls", etcd=etcd).etcd_url == url


def test_it_needs_documents():
    with pytest.raises(StartError, match="a witness holds no documents"):
        configure(**LOCAL, type="witness")
    with pytest.raises(StartError, match="cannot be used with --machine"):
        NodeService(StateMachine(), data_dir="unused", **LOCAL)


def test_the_extra_is_needed_only_with_the_option():
    program = f"""
import sys
sys.modules["ngh2"] = sys.modules["google"] = None
from paxos.node.service import NodeService
NodeService(data_dir="unused", **{LOCAL | {"etcd": None}})
print("without")
NodeService(data_dir="unused", **{LOCAL})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "without\n" and "pip install '.[etcd]'" in done.stderr.splitlines()[-1]


def test_beyond_loopback_it_needs_tls(make_cluster):
    node = make_cluster(1, start=False, env={"PAXOS_ETCD": "192.0.2.1:2379"})["a"]
    node.start()
    wait_until(lambda: not node.running)
    assert "192.0.2.1:2379 is not a loopback address, so it needs TLS" in node.log
