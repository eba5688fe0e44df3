"""A web shop with feature flags, service discovery and a work queue, while the leader is killed.

Two web servers register themselves, read their flags from a mirror and queue each order. Two
packers take the orders. The customers find the servers in another mirror.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty

from paxos import Client, Mirror
from paxos.bench.scratch import scratch_cluster, wait_until

ORDERS = 8
TIMEOUT_S = 30.0


@contextmanager
def web_server(db: Client, name: str) -> Iterator[Mirror]:
    class Shop(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            # The flag comes from memory, and the order is on a majority's disks before we answer.
            wrapped = flags.get("flags/gift-wrap", False)
            db.queue("orders").put({"item": self.path[1:], "wrapped": wrapped, "via": name})
            self.send_response_only(202)
            self.end_headers()

    with db.mirror("flags/") as flags, ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        flags.on_change(lambda keys: print(f"{name} sees {dict(flags)}\n", end=""))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with db.register(f"services/{name}", server.server_address):
            yield flags
        server.shutdown()


def pack(db: Client, closing_time: threading.Event) -> None:
    while not closing_time.is_set():
        with suppress(Empty), db.queue("orders").take(wait=0.2) as job:
            # The fence refuses this if the order has passed to another packer.
            db.save(f"parcels/{job.value['item']}", job.value, fence=job)


def main() -> None:
    with scratch_cluster() as nodes, ExitStack() as stack:

        def connect() -> Client:
            return stack.enter_context(Client([node.address for node in nodes], TIMEOUT_S))

        mirrors = [stack.enter_context(web_server(connect(), name)) for name in ("web-1", "web-2")]
        db, packers, closing_time = connect(), [connect(), connect()], threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(closing_time.set)
        packing = [pool.submit(pack, packer, closing_time) for packer in packers]

        with db.mirror("services/") as services:
            for number in range(ORDERS):
                if number == ORDERS // 2:
                    nodes[0].kill()
                    print(f"kill -9 {nodes[0].name}, the leader\n", end="")
                    revision = db.save("flags/gift-wrap", True)
                    for flags in mirrors:  # For the show: the very next order is to be wrapped.
                        flags.wait_for(revision)
                host, port = list(services.values())[number % len(services)]
                connection = HTTPConnection(host, port, timeout=TIMEOUT_S)
                connection.request("POST", f"/book-{number}")
                print(f"ordered book-{number}: {connection.getresponse().status}\n", end="")
                connection.close()

        wait_until(lambda: not db.count(db.queue("orders").prefix), "the queue to drain")
        closing_time.set()
        for each in packing:
            each.result()
        for parcel in db.list("parcels/"):
            print("packed {item} via {via}, wrapped: {wrapped}".format(**parcel.value))


if __name__ == "__main__":
    main()
