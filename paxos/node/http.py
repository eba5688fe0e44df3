"""A node's HTTP ports. They answer from the start, and are handed the group once there is one."""

from collections.abc import Callable, Iterator

from paxos.documents.store import DocumentStore
from paxos.errors import Unavailable
from paxos.fronts.http.asking import Ask
from paxos.fronts.http.metrics import Metrics
from paxos.fronts.http.probes import ProbeServer
from paxos.fronts.http.site import Site
from paxos.fronts.web.channel import Server
from paxos.net.tcp import TcpNetwork
from paxos.node.certificates import CertificateWatch
from paxos.node.node import Node
from paxos.tls import Permit

Stops = Iterator[Callable[[], object]]  # For each port, a way to stop listening.


def serve_http(node: Node, network: TcpNetwork, certificates: CertificateWatch | None) -> Stops:
    def attach() -> None:
        if node.group is not None and node.server is not None:
            metrics.attach(node.group, node.server.connections)

    def client(permit: Permit) -> Ask:
        if node.group is None or node.server is None:
            raise Unavailable(node.absence)
        if refusal := node.group.refusal():
            raise Unavailable(refusal)
        return node.server.client(permit).ask

    metrics = Metrics(node.clock, node.config.name, lambda: node.absence)
    metrics.certificates = certificates
    node.on_ready.append(attach)
    secure, has_documents = node.config.tls_dir is not None, isinstance(node.machine, DocumentStore)
    allowance = node.config.allowance
    if address := node.config.http:
        site = Site(address, secure, metrics, client if has_documents else None)
        server = Server(node.clock, site.answer, allowance.http, allowance.http_buffer_bytes)
        yield network.serve(address, server)
    if address := node.config.probes:
        probes = ProbeServer(node.clock, address, metrics, allowance.probes)
        yield network.serve(address, probes, public=True)
