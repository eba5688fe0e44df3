"""Outside programs that speak etcd's API. A test that needs one is skipped without it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from paxos.launch import spawn
from support.cluster import run_cli
from support.pages import blocks, run_shell
from support.ports import free_address
from support.waiting import wait_until


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


@contextmanager
def running(*command, **options):
    with spawn([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def secure_cluster(make_cluster, folder, *clients):
    """Three nodes under TLS. Each client is NAME=ROLE, and gets `folder`/NAME."""
    run_cli("certs", folder)
    run_cli("certs", folder, *(f"--client={client}" for client in clients))
    return make_cluster(
        etcd=True,
        node_options={name: ["--tls-dir", folder / name] for name in "abc"},
        client_options={"tls_dir": folder / "admin"},
    )


class Etcdctl:
    def __init__(self, *endpoints, tls_dir=None):
        scheme = "https" if tls_dir else "http"
        self.urls = [f"{scheme}://{endpoint}" for endpoint in endpoints]
        self.command = ["etcdctl", "--endpoints", ",".join(self.urls), "--command-timeout=20s"]
        if tls_dir:
            self.command += [f"--cacert={tls_dir}/ca.pem", f"--cert={tls_dir}/cert.pem"]
            self.command += [f"--key={tls_dir}/key.pem"]

    def run(self, *arguments, input=""):
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=60)

    def __call__(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def fails(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode, done.stdout
        return done.stderr

    def start(self, *arguments):
        return running(*self.command, *arguments, stdout=subprocess.PIPE, text=True)


@contextmanager
def real_etcd(folder):
    """An `Etcdctl` of one real etcd."""
    clients, peers = free_address(), f"http://{free_address()}"
    command = ["etcd", "--data-dir", folder, "--initial-cluster", f"default={peers}"]
    command += ["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]
    command += [f"--{kind}-client-urls=http://{clients}" for kind in ("listen", "advertise")]
    # etcd 3.4 refuses other processors unless they are named.
    env = os.environ | {"ETCD_UNSUPPORTED_ARCH": "arm64"}
    with running(*command, stderr=subprocess.DEVNULL, env=env):
        etcdctl = Etcdctl(clients)
        wait_until(lambda: etcdctl.run("get", "key").returncode == 0, "etcd to start")
        yield etcdctl


def move_in(make_cluster, old, folder):
    """Follow the manual from `old`, an `Etcdctl`. Returns the new cluster."""
    found, copy = blocks("docs/etcd-programs.md", "sh")
    run_shell(found, folder, PAXOS_NODES=make_cluster(1).addresses)
    cluster = make_cluster(start=False, etcd=True)
    for node in cluster:
        node.data_dir = folder / "data" / node.name
    run_shell(copy, folder, PAXOS_NODES=cluster.start().addresses, ETCDCTL_ENDPOINTS=old.urls[0])
    return cluster
