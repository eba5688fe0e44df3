"""The shell examples in the docs, run as written, but for their ports."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from support.ports import free_address, split

DOCS = Path(__file__).parents[2] / "docs"


def run_page(name, folder, **env):
    blocks = re.findall(r"^```sh\n(.*?)^```", (DOCS / name).read_text(), re.DOTALL | re.MULTILINE)
    ports = defaultdict(lambda: str(split(free_address())[1]))
    script = re.sub(r"\b740\d\b", lambda port: ports[port[0]], "".join(blocks))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["sh", "-exc", script],
        cwd=folder,
        env=os.environ | env | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_command_line_page(shared_cluster, tmp_path):
    output = run_page("cli.md", tmp_path, PAXOS_NODES=shared_cluster.addresses)
    assert re.search(r"my token is \d+", output)
    assert (tmp_path / "hosts.jsonl").read_text() in (DOCS / "cli.md").read_text()


@pytest.mark.timeout(240)
def test_the_operations_page(tmp_path):
    try:
        assert run_page("operations.md", tmp_path).endswith("hello")
        assert not list(tmp_path.glob("*.pid"))
    finally:
        for pidfile in tmp_path.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pidfile.read_text()), signal.SIGKILL)
