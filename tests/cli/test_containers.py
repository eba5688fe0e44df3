"""The container recipe in docs/operations.md, with namespaces in place of Docker."""

import json
import re
import shlex

import yaml

from support.namespaces import isolated
from support.pages import blocks

STAGE = """
mount -t tmpfs none /run
echo 127.0.0.1 localhost >hosts; mount --bind hosts /etc/hosts
ip link add switch type bridge; ip addr add 10.0.0.99/24 dev switch; ip link set switch up

# start HOST NUMBER COMMAND...: as process 1, with an address and a name of its own
start() {
    host=$1 net=net$2 address=10.0.0.$2; shift 2
    ip netns add $net
    ip link add to-$net type veth peer name eth0 netns $net
    ip link set to-$net master switch up
    ip -n $net addr add $address/24 dev eth0; ip -n $net link set eth0 up
    others=$(grep -v " $host " hosts)
    printf '%s\\n%s\\n' "$others" "$address $host paxos" >hosts
    nsenter --net=/run/netns/$net unshare --pid --fork --kill-child env "$@" >>$host.log 2>&1 &
    echo $! >$host.container
}
health() {
    python -c "import http.client as h; c = h.HTTPConnection('$1', 9401); \\
        c.request('GET', '/health'); print(c.getresponse().status)"
}
"""


def test_the_container_recipe(tmp_path):
    (dockerfile,), (compose,) = (blocks("docs/operations.md", k) for k in ("dockerfile", "yaml"))
    certify, use = blocks("docs/operations.md", "shell")
    command = json.loads(re.search(r"^CMD (.*)", dockerfile, re.M)[1])
    services = yaml.safe_load(compose)["services"]

    def start(host, number, service, **changes):
        mounts = dict(volume.split(":")[1::-1] for volume in service["volumes"])
        settings = service["environment"] | changes
        words = [f"{name}={mounts.get(value, value)}" for name, value in settings.items()]
        return shlex.join(["start", host, str(number), *words, *command])

    newcomer = services["paxos_a"] | {"volumes": ["d:/data", "tls/d:/tls"]}
    joining = {"PAXOS_CLUSTER": "", "PAXOS_JOIN": "paxos:7401", "PAXOS_ADVERTISE": "paxos_d:7401"}
    script = [
        STAGE,
        certify.strip() + " --node d=paxos_d,paxos",
        *(start(host, n, service) for n, (host, service) in enumerate(services.items(), 1)),
        use,
        "kill -9 $(cat paxos_a.container); ip link del to-net1",
        "paxos save greeting ' again' --nodes paxos:7401 --timeout 30",
        "flock a true",  # Its process has gone.
        start("paxos_a", 11, services["paxos_a"]),
        start("paxos_d", 4, newcomer, PAXOS_NAME="d", **joining),
        "for host in paxos_a paxos_d; do paxos status --wait 60 --nodes $host:7401; done",
        "health paxos_a",
        "paxos read greeting --nodes paxos_d:7401",
    ]
    output = isolated("\n".join(script), tmp_path)
    assert "paxos_d:7401" in output and output.endswith("200\n again")
