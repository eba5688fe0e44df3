"""The package keeps its promises when it is installed far from the checkout."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import twisted

from paxos.launch import TWISTD
from support.promises import PROMISES

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def as_wheel(source):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", source.parent, source, cwd=source.parent)
    (wheel,) = source.parent.glob("*.whl")
    return wheel


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *author, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_keeps_the_promises(package, tmp_path, make_cluster, monkeypatch):
    source, home = tmp_path / "source", tmp_path / "venv"
    for name in ("paxos", "twisted"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*cache*"))
    for file in (ROOT / "setup.cfg", ROOT / "pyproject.toml", *ROOT.glob("*.md")):
        shutil.copy(file, source)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    run(*PIP, "--python", python, "install", "--no-deps", package(source), cwd=tmp_path)
    shutil.rmtree(source)

    # Dependencies are borrowed from this environment, to spare a download. Twisted is copied,
    # because twistd finds a wheel's plugin by its landing in Twisted's own folder.
    (packages,) = home.glob("lib/python*/site-packages")
    ours = Path(twisted.__file__).parent
    unwanted = shutil.ignore_patterns("test", "dropin.cache", "*paxos*")
    shutil.copytree(ours, packages / "twisted", ignore=unwanted, dirs_exist_ok=True)
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    origin = run(python, "-c", "import paxos; print(paxos.__file__)", cwd=tmp_path)
    assert Path(origin.strip()).is_relative_to(packages.resolve())
    for data in (ROOT / "paxos").rglob("*.*"):
        assert "__pycache__" in data.parts or (packages / data.relative_to(ROOT)).exists()

    cluster = make_cluster(twistd=[python, *TWISTD[1:]])
    cluster.cli("save", "greeting", "hello", program=[home / "bin/paxos"], cwd=tmp_path)
    for promise in PROMISES:
        promise(cluster)
    answer = cluster.cli("read", "greeting", program=[home / "bin/paxos"], cwd=tmp_path)
    assert answer.stdout == b"hello"
