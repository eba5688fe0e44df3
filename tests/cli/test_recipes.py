"""The examples in the docs, run as written, but for their ports."""

import contextlib
import os
import re
import shutil
import signal
from collections import defaultdict

import pytest

from support.cluster import run_cli
from support.pages import blocks, run_shell
from support.ports import free_address, split
from support.scripts import ROOT


def run_page(name, folder, **env):
    ports = defaultdict(lambda: str(split(free_address())[1]))
    script = "".join(blocks(f"docs/{name}", "sh"))
    return run_shell(re.sub(r"\b740\d\b", lambda port: ports[port[0]], script), folder, **env)


def test_the_command_line_page(shared_cluster, tmp_path):
    output = run_page("cli.md", tmp_path, PAXOS_NODES=shared_cluster.addresses)
    assert re.search(r"my token is \d+", output)
    assert (tmp_path / "hosts.jsonl").read_text() in (ROOT / "docs/cli.md").read_text()


@pytest.mark.timeout(240)
def test_the_operations_page(tmp_path):
    try:
        assert run_page("operations.md", tmp_path).endswith("hello")
        assert not list(tmp_path.glob("*.pid"))
    finally:
        for pidfile in tmp_path.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pidfile.read_text()), signal.SIGKILL)


def test_the_readmes_program(shared_cluster):
    (program,) = blocks("README.md", "python")
    program, count = re.subn(r'(?<=Client\(")[^"]*', shared_cluster.addresses, program)
    assert count == 1
    exec(program, {})
    found = shared_cluster.client().read_many(["notes/todo", "jobs/result"])
    assert [document.value for document in found.values()] == [{"title": "Eggs"}, "done"]


def test_the_backup_page(make_cluster, tmp_path, monkeypatch, capsys):
    backup, restore, restore_survivor, replay = blocks("docs/backup.md", "sh")
    cluster = make_cluster(1)
    cluster.client().save("notes/todo", "Milk")
    run_shell(backup + restore, tmp_path, PAXOS_NODES=cluster.addresses)
    assert sorted(os.listdir(tmp_path / "data")) == ["a", "b", "c"]
    shutil.rmtree(tmp_path / "data")
    cluster["a"].stop()
    shutil.copytree(cluster["a"].data_dir, tmp_path / "survivors/a")
    slot = re.search(r"Restored slot (\d+)", run_shell(restore_survivor, tmp_path))[1]

    (counter,) = (b for b in blocks("docs/embedding.md", "python") if b.startswith("# counter.py"))
    (tmp_path / "counter.py").write_text(counter)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    counting = make_cluster(1, options=["--machine", "counter:Counter"])
    counting.client().execute(37)
    counting.cli("backup", tmp_path / "counter.backup")
    output = run_shell(replay.replace("1200", slot), tmp_path)
    assert "Milk" in output and "notes/new" in output and output.split()[-1] == "42"

    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/backup.md", "python"), {})
    assert capsys.readouterr().out.endswith("['notes/new', 'notes/todo']\n")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_http_page(make_cluster, tmp_path):
    def run(script, cluster):
        script = script.replace("127.0.0.1:8401", cluster["a"].http)
        return run_shell(
            f'curl() {{ command curl --fail "$@"; }}\n{script}', tmp_path, no_proxy="*"
        )

    documents, health = blocks("docs/http.md", "sh")
    plain = make_cluster(1, http=True)
    output = run(documents, plain)
    assert "Milk" in output and '"key": "config/web"' in output
    assert [(each.key, each.value) for each in plain.client().list()] == [
        ("config/web", {"port": 80})
    ]

    tls = tmp_path / "tls"
    run_cli("certs", tls)
    secure = make_cluster(
        1, http=True, options=["--tls-dir", tls / "a"], client_options={"tls_dir": tls / "admin"}
    )
    assert run(health, secure)
