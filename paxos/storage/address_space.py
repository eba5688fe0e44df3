"""How much of the process's address space one state file may map."""

import mmap
from functools import cache

from paxos.limits import MIB

# The state, one that is being received, and replaced ones that backups still read, are all mapped
# at once. The rest is for the heap and the threads.
SHARES = 8
LEAST_BYTES = 16 * MIB


@cache  # so that a state that fits its own file also fits the one that replaces it
def map_bytes(wanted: int) -> int:
    """This tries, since `ulimit -v` is not the only bound: some kernels give only 512 GiB."""
    size = wanted
    while size > LEAST_BYTES:
        try:
            mmap.mmap(-1, size * SHARES, mmap.MAP_PRIVATE, prot=0).close()  # takes no memory
            break
        except (OSError, OverflowError):
            size = size * 7 // 8 // MIB * MIB
    return size
