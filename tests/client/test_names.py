"""Host names that hang, fail, are oddly spelled or stand for several addresses."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import resolver
from support.cluster import Cluster, run_cli
from support.ports import split

DEAD = [f"dead{n}.test" for n in range(40)]  # more than Twisted's or asyncio's pool has threads
HOSTS = dict.fromkeys(DEAD) | {
    "plain.test": ["127.0.0.1"],
    "stack_a": ["127.0.0.1"],
    "stack_b": ["127.0.0.1"],
    "xn--bcher-kva.test": ["127.0.0.1"],
    "many.test": ["127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.1"],
}


@pytest.fixture(scope="module", params=["plain", "tls"])
def served(request, tmp_path_factory):
    """A node's port, and a client's certificates. At 127.0.0.2 and .4, that port is frozen."""
    folder, tls = tmp_path_factory.mktemp("names"), request.param == "tls"
    if tls:
        hosts = "127.0.0.1,plain.test,stack_a,xn--bcher-kva.test,many.test"
        run_cli("certs", folder / "tls", f"--node=a={hosts}", "--client=admin=admin")
    tls_dir = folder / "tls/admin" if tls else None
    options = ["--tls-dir", folder / "tls/a"] * tls
    with ExitStack() as stack:
        cluster = Cluster(folder, 1, options=options, client_options={"tls_dir": tls_dir})
        _, port = split(stack.enter_context(cluster).start().addresses)
        for frozen in ("127.0.0.2", "127.0.0.4"):
            stack.enter_context(socket.create_server((frozen, port)))
        yield port, tls_dir


@pytest.mark.parametrize("front", ["blocking", "asyncio", "twisted"])
def test_each_client(served, front):
    port, tls_dir = served
    expected = {
        ",".join([*DEAD, "plain.test"]): "saved",
        "unknown.test,plain.test": "saved",
        "stack_a": "saved",
        "Plain.Test.": "saved",
        "bücher.test": "saved",
        "many.test": "saved",
        "!dead0.test": "cannot look up dead0.test: no answer yet",
        "!unknown.test": "cannot look up unknown.test: name or service not known",
    }
    if tls_dir:
        expected["!stack_b"] = "Unavailable"  # which the certificate does not list
    lists = [",".join(f"{host}:{port}" for host in hosts.split(",")) for hosts in expected]
    for outcome, wanted in zip(saves(front, tls_dir, *lists), expected.values(), strict=True):
        assert wanted in outcome


@pytest.mark.parametrize("served", ["tls"], indirect=True)
def test_an_odd_name_does_not_excuse_another_authority(served, tmp_path):
    port, tls_dir = served
    run_cli("certs", tmp_path / "other")
    shutil.copytree(tls_dir, tmp_path / "ours")
    shutil.copy(tmp_path / "other/a/ca.pem", tmp_path / "ours")
    (outcome,) = saves("twisted", tmp_path / "ours", f"!stack_a:{port}")
    assert "certificate verify failed" in outcome


def saves(front, tls_dir, *lists):
    program = [sys.executable, "-P", resolver.__file__, front, json.dumps(HOSTS)]
    # It must also exit, with all those look-ups still hanging.
    result = subprocess.run(
        [*program, tls_dir or "", *lists], capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()
