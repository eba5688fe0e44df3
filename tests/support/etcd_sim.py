"""The etcd services on a simulated node, with no transport. It is used as `etcd_client.Etcd` is."""

from collections import deque
from random import Random

from paxos.fronts.etcd.calls import Call, Code, parts_of
from paxos.fronts.etcd.services import Services
from paxos.sim.cluster import ROOMY, Cluster
from paxos.tls import UNRESTRICTED
from support.etcd_client import Client, EtcdError, Receiver


class SimulatedEtcd(Client):
    def __init__(self, cluster, name, permit=UNRESTRICTED, services=None):
        self.cluster, self.host, self.permit = cluster, cluster[name], permit
        node = self.host._node
        self.group = node.group
        self.services = services or Services(
            node.group,
            node.clock,
            self.host.workers["clients"],
            Random(name),
            node.server.scheduler,
            lambda member: f"http://{member}",
        )
        self._methods = {each.path.rpartition("/")[2]: each for each in self.services.methods}

    def as_role(self, permit):
        return SimulatedEtcd(self.cluster, self.host.name, permit, self.services)

    def begin(self, name, metadata=None, backlogged=False, **fields):
        """Starts a call, and does not wait for it."""
        method = self._methods[name]
        call = SimulatedCall(self, method, bool(metadata), backlogged)
        request = None if method.streams else method.request(**fields)
        self.on_node(method.start, call.far, request)
        return call

    def call(self, name, metadata=None, **fields):
        return self.begin(name, metadata, **fields).receive()

    stream = begin

    def on_node(self, action, *arguments):
        def step():
            action(*arguments)
            self.services.flush()

        self.cluster.scheduler.after(0.0, step, self.host.life)


class SimulatedCall(Receiver):
    """The client's end. `far` is what the services see."""

    def __init__(self, etcd, method, needs_leader, backlogged):
        self._etcd, self._method, self.inbox = etcd, method, deque()
        self.far = _Call(etcd.permit, needs_leader, method.response, self.inbox.append)
        self.far.backlogged = backlogged

    def send(self, **fields):
        self._etcd.on_node(self.far.take, self._method.request(**fields))

    def end(self):
        self._etcd.on_node(lambda: self.far.on_last_message())

    def drain(self):
        self.far.backlogged = False
        self._etcd.on_node(lambda: self.far.on_drained())

    def close(self):
        self.far.closed = True
        self._etcd.on_node(lambda: self.far.on_closed())

    def receive(self, timeout=30):
        self._etcd.cluster.wait(lambda: self.inbox, timeout, "a reply")
        if isinstance(message := self.inbox.popleft(), EtcdError):
            raise message
        return message


class _Call(Call):
    backlogged = False

    def __init__(self, permit, needs_leader, response, deliver):
        self.permit, self.needs_leader, self._deliver = permit, needs_leader, deliver
        self._parse = response.FromString

    def take(self, request):
        self.on_message(request)

    def reply(self, message):
        self.send(message)
        self.closed = True

    def send(self, message):
        if not self.closed:
            self._deliver(self._parse(b"".join(parts_of(message))))

    def finish(self, code=Code.OK, text=""):
        if not self.closed:
            self._deliver(EtcdError(code.name, text) if code else None)
        self.closed = True

    def pause(self):
        pass

    def resume(self):
        pass


def formed():
    """Three nodes, led by a. They sweep a deletion of over 20 keys."""
    cluster = Cluster(3, tuning=ROOMY._replace(bulk_keys=20))
    cluster.form()
    return cluster


def fill(etcd, count, prefix=b"k/", value=b"v"):
    calls = [etcd.begin("Put", key=b"%s%04d" % (prefix, n), value=value) for n in range(count)]
    return max(call.receive().header.revision for call in calls)
