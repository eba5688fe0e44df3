"""A delay line for IPv4 packets. Usage: delay.py JITTER HOST,HOST=ROUND_TRIP_SECONDS...

Standard input is a TUN device. Each packet goes back into it after half its pair's round trip,
less a random share of up to JITTER. It stands in for netem, which many kernels lack.
"""

import heapq
import itertools
import os
import random
import select
import socket
import sys
import time

TUN = 0
ADDRESSES = slice(12, 20)  # of an IPv4 header: the source, then the destination


def main(jitter: float, routes: list[str]) -> None:
    delays_s = {
        source + destination: float(round_trip_s) / 2
        for pair, round_trip_s in (route.split("=") for route in routes)
        for source, destination in itertools.permutations(map(socket.inet_aton, pair.split(",")))
    }
    last_due = dict.fromkeys(delays_s, 0.0)
    held: list[tuple[float, int, bytes]] = []
    for number in itertools.count():
        while held and held[0][0] <= time.monotonic():
            os.write(TUN, heapq.heappop(held)[-1])
        wait_s = max(0.0, held[0][0] - time.monotonic()) if held else None
        if select.select([TUN], [], [], wait_s)[0]:
            packet = os.read(TUN, 1 << 16)
            if (path := packet[ADDRESSES]) in delays_s:
                due = time.monotonic() + delays_s[path] * random.uniform(1 - jitter, 1)
                # No packet overtakes another on its path, or TCP would take jitter for loss.
                last_due[path] = max(due, last_due[path])
                heapq.heappush(held, (last_due[path], number, packet))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
