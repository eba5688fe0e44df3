"""A stand-in for the system's look-ups, and a program that tries a client against it.

Usage: resolver.py blocking|asyncio|twisted HOSTS TLS_DIR NODES... prints how each save ends.
"""

import asyncio
import ipaddress
import json
import socket
import sys
import threading

import paxos

REAL = socket.getaddrinfo


def resolver(hosts):
    """A `getaddrinfo` that asks no server. A name's entry is its addresses, or None to hang."""

    def getaddrinfo(host, *arguments, **options):
        try:
            numbers = [str(ipaddress.ip_address(host))]
        except ValueError:
            numbers = hosts.get(host.lower().removesuffix("."), [])
        if numbers is None:
            threading.Event().wait()
        if callable(numbers):
            numbers = numbers()
        if not numbers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [each for number in numbers for each in REAL(number, *arguments, **options)]

    return getaddrinfo


async def saves(kind, tls_dir, lists):
    for nodes in lists:
        timeout_s = 0.5 if nodes.startswith("!") else 20  # "!" marks those that are to fail
        db = kind(nodes.lstrip("!"), timeout=timeout_s, tls_dir=tls_dir or None)
        try:
            if kind is paxos.Client:
                with db:
                    db.save("key", nodes)
            else:
                async with db:
                    await db.save("key", nodes)
            print("saved")
        except paxos.PaxosError as error:
            print(type(error).__name__, error)


if __name__ == "__main__":
    front, hosts, *rest = sys.argv[1:]
    socket.getaddrinfo = resolver(json.loads(hosts))
    if front == "twisted":
        from twisted.internet import task

        task.react(lambda _: saves(paxos.TwistedClient, rest[0], rest[1:]))
    else:
        kind = paxos.Client if front == "blocking" else paxos.AsyncClient
        asyncio.run(saves(kind, rest[0], rest[1:]))
