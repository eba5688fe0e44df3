"""The recipe of docs/dns.md, with real CoreDNS."""

import os
import subprocess
import sys
from contextlib import suppress

import dns.exception
import dns.message
import dns.query

from support.pages import blocks
from support.ports import free_address, split
from support.programs import needs, running
from support.waiting import wait_until

pytestmark = needs("coredns")


def test_a_name_follows_its_service(make_cluster, tmp_path):
    cluster, (host, port) = make_cluster(etcd=True), split(free_address())
    [corefile], [program] = blocks("docs/dns.md", "corefile"), blocks("docs/dns.md", "python")
    for number, node in enumerate(cluster, 2379):
        corefile = corefile.replace(f"127.0.0.1:{number}", node.etcd)
    (tmp_path / "Corefile").write_text(corefile.replace(":5300 {", f":{port} {{"))

    def task(*arguments):
        env = os.environ | {"PAXOS_NODES": cluster.addresses}
        return running(sys.executable, "-c", program, *arguments, env=env)

    def ask(name, kind="A"):
        query = dns.message.make_query(f"{name}.svc.internal", kind)
        with suppress(OSError, dns.exception.Timeout):
            return dns.query.udp(query, host, timeout=1, port=port)

    def resolves(name, *wanted):
        def answered():
            if reply := ask(name):
                found = sorted(str(record) for records in reply.answer for record in records)
                return (found or [reply.rcode().name]) == list(wanted)

        wait_until(answered, f"{name} to be {wanted}")

    with (
        running("coredns", cwd=tmp_path, stdout=subprocess.DEVNULL),
        task("one", "192.0.2.1") as old,
        task("two", "192.0.2.2"),
    ):
        resolves("one.web", "192.0.2.1")
        resolves("web", "192.0.2.1", "192.0.2.2")
        [records] = wait_until(lambda: ask("one.web", "SRV")).answer
        assert records[0].port == 8080 and records.ttl <= 2
        cluster.leader().kill()
        with task("one", "192.0.2.3"):
            resolves("one.web", "192.0.2.3")
            assert old.poll() is None
            old.kill()
        resolves("one.web", "NXDOMAIN")
        resolves("web", "192.0.2.2")
        assert wait_until(lambda: ask("one.web")).authority[0].ttl == 30
