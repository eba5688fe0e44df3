"""A cluster of real twistd daemons on loopback.

def test_failover(cluster):              # three nodes, ready; or make_cluster(5, proxied=True)
    db = cluster.client()                # all nodes; cluster.client(node) for just one
    node = cluster.leader()
    node.kill()                          # or stop, freeze, thaw, wipe, start; node.log
    cluster.settle()
    cluster.join("d", type="witness")
    cluster.links.cut("a", "b")          # if proxied; or isolate, heal
    cluster.cli("read", "key").stdout
"""

import os
import shutil
import string
import subprocess
import sys

from paxos import Client
from paxos.launch import TWISTD, Daemon, is_ready
from support.links import Links
from support.ports import free_address
from support.waiting import wait_until

PAXOS = (sys.executable, "-m", "paxos")


def run_cli(*arguments, input=b"", env=None, status=0, program=PAXOS, cwd=None):
    """Run the `paxos` command, and check its exit status unless that is None. Output is bytes."""
    result = subprocess.run(
        [*program, *map(str, arguments)],
        input=input,
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        timeout=90,
    )
    assert b"Traceback" not in result.stderr, result.stderr.decode()
    assert status in (None, result.returncode), (result.returncode, result.stderr.decode())
    return result


class Node(Daemon):
    """`address` is where it listens, `public` what its peers dial, `http` its HTTP side."""

    public = http = etcd = None

    def wipe(self):
        """Lose the machine, disk and all. `start` brings it back empty."""
        self.kill()
        shutil.rmtree(self.data_dir)


class Cluster:
    """Founders are named a, b, c...

    `options` go to every daemon and `node_options[name]` to one; `client_options` to each client.
    """

    def __init__(
        self,
        folder,
        size=3,
        *,
        options=(),
        node_options=None,
        client_options=None,
        http=False,
        etcd=False,
        proxied=False,
        twistd=TWISTD,
        env=None,
    ):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.nodes = []
        self.links = Links() if proxied else None
        self._options, self._http, self._twistd = options, http, twistd
        self._etcd = etcd
        self._env = os.environ | (env or {})
        self._client_options = {"timeout": 20.0} | (client_options or {})
        self._clients = []
        public = {name: free_address() for name in string.ascii_lowercase[:size]}
        founders = ",".join(f"{name}={address}" for name, address in public.items())
        for name in public:
            extra = ["--cluster", founders, *(node_options or {}).get(name, ())]
            address = public[name]
            if proxied:
                address = free_address()
                extra += ["--listen", address]
                self.links.add(name, public[name], address)
            self._add(name, address, extra).public = public[name]

    def _add(self, name, address, options):
        options = [str(option) for option in (*options, *self._options)]
        node = Node(name, address, self.folder, options, self._twistd, self._env)
        node.public = address
        if self._http:
            node.http = free_address()
            node.options += ["--http", node.http]
        if self._etcd and "witness" not in options:
            node.etcd = free_address()
            node.options += ["--etcd", node.etcd]
        self.nodes.append(node)
        return node

    def __getitem__(self, name):
        return next(node for node in self.nodes if node.name == name)

    def __iter__(self):
        return iter(self.nodes)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    @property
    def addresses(self):
        return ",".join(node.address for node in self.nodes)

    def start(self):
        """Start every node that is not running, and wait until all are ready."""
        for node in self.nodes:
            if not node.running:
                node.start()
        self.settle()
        return self

    def join(self, name, type="full", *, via=None, options=(), wait=True):
        """Add a node through one address. Its own links are not proxied."""
        via = via or next(node for node in self.nodes if node.running)
        address = free_address()
        options = ["--join", via.address, "--listen", address, "--type", type, *options]
        node = self._add(name, address, options)
        node.start()
        if wait:
            self.settle()
        return node

    def rejoin(self, node):
        """Restart a founder with --join in place of its --cluster line."""
        node.stop()
        at = node.options.index("--cluster")
        node.options[at : at + 2] = ["--join", self.addresses, "--listen", node.address]
        self.start()

    def client(self, *nodes, **options):
        """A client of the given nodes, or of all; closed with the cluster."""
        client = self._connect(nodes, options)
        self._clients.append(client)
        return client

    def _connect(self, nodes, options):
        addresses = ",".join(node.address for node in nodes or self.nodes)
        return Client(addresses, **self._client_options | options)

    def status(self, *nodes):
        with self._connect(nodes, {"timeout": 2.0}) as client:
            return client.status()

    def members(self, *nodes):
        return {member["name"]: member for member in self.status(*nodes)["members"]}

    def leader(self):
        def running_leader():
            name = self.status()["leader"]
            return name and self[name].running and self[name]

        return wait_until(running_leader, "a leader")

    def followers(self):
        leader = self.leader()
        return [node for node in self.nodes if node.running and node is not leader]

    def settle(self, *nodes):
        """Wait until the given nodes, or all that run, vote and hold leases as their types do."""
        nodes = nodes or [node for node in self.nodes if node.running]

        def ready(node):
            assert node.running, f"node {node.name} exited:\n{node.log}"
            status = self.status(node)
            member = next((m for m in status["members"] if m["name"] == node.name), None)
            return member and status["leader"] and is_ready(member)

        wait_until(lambda: all(map(ready, nodes)), f"{nodes} to be ready")

    def cli(self, *arguments, env=None, **options):
        """Run the `paxos` command against this cluster; see `run_cli`."""
        return run_cli(*arguments, env={"PAXOS_NODES": self.addresses} | (env or {}), **options)

    def close(self):
        for client in self._clients:
            client.close()
        for node in self.nodes:
            node.kill()
        if self.links:
            self.links.close()
