"""Loopback ports that no other test can take."""

import socket
import sys

_held = []


def free_address():
    """A free HOST:PORT, which stays ours across restarts of the server that uses it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        # Linux lets a server listen on a port that is merely bound, but hands it to nobody else.
        _held.append(holder)
    else:
        holder.close()
    return f"127.0.0.1:{port}"


def release_addresses():
    while _held:
        _held.pop().close()


def split(address):
    host, _, port = address.rpartition(":")
    return host, int(port)
