"""Fits a node's limits to what its process is allowed, so that clients cannot starve it."""

import os
import resource
from contextlib import suppress
from pathlib import Path

import attrs

from paxos import limits
from paxos.errors import StartError
from paxos.storage.address_space import map_bytes
from paxos.storage.lmdb_backend import MAP_BYTES

CGROUPS = Path("/sys/fs/cgroup")


@attrs.frozen
class Allowance:
    """The defaults are the limits themselves."""

    clients: int = limits.MAX_CONNECTIONS
    handshakes: int = limits.MAX_HANDSHAKES
    http: int = limits.MAX_HTTP_CONNECTIONS
    probes: int = limits.MAX_PROBE_CONNECTIONS
    etcd: int = limits.MAX_ETCD_CONNECTIONS
    accepts: int = limits.MAX_ACCEPTS
    buffer_bytes: int = limits.MAX_NODE_BUFFER_BYTES
    http_buffer_bytes: int = limits.MAX_HTTP_BUFFER_BYTES
    shortages: tuple[str, ...] = ()  # for the log


def measure(http: bool, probes: bool, etcd: bool = False) -> Allowance:
    """The flags say which ports the node has. Raises StartError."""
    allowance = Allowance()
    if (files := _soft_limit(resource.RLIMIT_NOFILE)) is not None:
        allowance = fit_files(allowance, files, _open_files(), http, probes, etcd)
    memories = [_soft_limit(resource.RLIMIT_AS), _soft_limit(resource.RLIMIT_DATA)]
    if known := [each for each in (*memories, *cgroup_limits()) if each is not None]:
        allowance = fit_memory(allowance, min(known))
    if (mapped := map_bytes(MAP_BYTES)) < MAP_BYTES:
        shortage = (
            f"The process is short of address space, so this node's state can grow to only "
            f"{mapped // limits.MIB:,} MiB; see `ulimit -v`"
        )
        allowance = attrs.evolve(allowance, shortages=(*allowance.shortages, shortage))
    return allowance


def fit_files(
    full: Allowance, allowed: int, in_use: int, http: bool, probes: bool, etcd: bool = False
) -> Allowance:
    free = allowed - in_use
    if free < limits.MIN_FREE_FILES:
        raise StartError(
            f"the process may open only {free} more files, and a node needs at least "
            f"{limits.MIN_FREE_FILES}: raise `ulimit -n`"
        )
    reserved = min(limits.RESERVED_FILES, max(free // 3, limits.MIN_FREE_FILES // 2))
    shared = free - reserved
    wanted = full.clients + http * full.http + probes * full.probes + etcd * full.etcd
    if shared >= wanted + full.handshakes:
        return full
    # A handshake is brief, so those give way first.
    handshakes = max(shared // 8, shared - wanted)
    part = min(1, (shared - handshakes) / wanted)
    fitted = attrs.evolve(
        full,
        handshakes=handshakes,
        clients=max(1, int(full.clients * part)),
        http=max(2, int(full.http * part)),
        probes=max(2, int(full.probes * part)),
        etcd=max(2, int(full.etcd * part)),
        accepts=min(full.accepts, reserved // 16),  # those turned away are open for a turn
    )
    if part == 1:
        return fitted
    shortage = (
        f"The process may open only {allowed:,} files, so this node takes {fitted.clients:,} "
        f"clients{f' and {fitted.http:,} HTTP connections' * http}"
        f"{f' and {fitted.etcd:,} etcd connections' * etcd}; raise `ulimit -n` for more"
    )
    return attrs.evolve(fitted, shortages=(*full.shortages, shortage))


def fit_memory(full: Allowance, allowed_bytes: int) -> Allowance:
    each = max(allowed_bytes // 8, limits.MAX_REPLY_BYTES)  # the largest reply must still fit
    if each >= max(full.buffer_bytes, full.http_buffer_bytes):
        return full
    shortage = (
        f"The process may use only {allowed_bytes // limits.MIB:,} MiB of memory, so this node "
        f"buffers at most {each // limits.MIB} MiB for each kind of client"
    )
    return attrs.evolve(
        full,
        buffer_bytes=min(each, full.buffer_bytes),
        http_buffer_bytes=min(each, full.http_buffer_bytes),
        shortages=(*full.shortages, shortage),
    )


def cgroup_limits(listing: Path = Path("/proc/self/cgroup"), root: Path = CGROUPS) -> list[int]:
    """The memory limits of our control group and those above it, in either version of cgroups."""
    found = []
    with suppress(OSError):
        for line in listing.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name, group = "memory.limit_in_bytes" if controllers else "memory.max", Path(path[1:])
            for each in (group, *group.parents):
                with suppress(OSError, ValueError):  # It is hidden from a container, or says "max".
                    found.append(int((root / controllers / each / name).read_text()))
    return found


def _soft_limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def _open_files() -> int:
    try:
        return len(os.listdir("/proc/self/fd"))
    except OSError:
        return 0
