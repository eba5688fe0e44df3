"""Runs a program with a network, mounts and process numbers of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child"]
_PROBE = "mount -t tmpfs none /run && ip netns add x && ip link add type bridge"


def isolated(script, folder, **env):
    """The output of a shell script. Whatever it starts ends with it."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs unshare and ip")
    probe = subprocess.run([*ISOLATED, "--mount-proc", "sh", "-c", _PROBE], capture_output=True)
    if probe.returncode:
        pytest.skip(f"namespaces are not allowed here: {probe.stderr.decode().strip()}")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        [*ISOLATED, "--mount-proc", "sh", "-ec", f"ip link set lo up\n{script}"],
        cwd=folder,
        env=os.environ | {"PATH": path} | env,
        capture_output=True,
        text=True,
        timeout=100,
    )
    logs = [log.read_text() for log in folder.glob("*.log")]
    assert result.returncode == 0, (result.stdout, result.stderr, logs)
    return result.stdout
