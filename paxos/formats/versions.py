"""The cluster's version, which lets its nodes be upgraded one at a time.

It is part of the membership, so it is in the log. The leader raises it once every member supports
a later one, and it never falls. Whatever an older node could not apply in the same way (a verb, an
option, a kind of entry, a stored layout) must be used only from the version that introduces it.

1: all that 0.1.0 could log, and signed batches and drafts.
2: dates, expiring keys, keys over 500 bytes, sweeps, history by age, counters, semaphores, queues,
   and what etcd's API needs.
"""

NEWEST = 2  # that this release supports


class VersionError(Exception):
    """The data needs a later release. A node stops, since going on would part it from the rest."""


def require(version: int, newest: int) -> None:
    if version > newest:
        raise VersionError(
            f"the data needs a release that supports cluster version {version}, and this one "
            f"supports up to {newest}: upgrade it"
        )


def unknown(what: str, name: object) -> VersionError:
    return VersionError(
        f"the log holds the unknown {what} {name!r:.60}, which needs a release that supports "
        f"cluster version {NEWEST + 1} or later: upgrade this one"
    )
