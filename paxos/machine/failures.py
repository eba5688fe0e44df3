"""Turns what a state machine raises into a result, which must be the same on every replica."""

import re
from typing import Any

import lmdb
import msgpack

from paxos import errors, limits
from paxos.formats.versions import VersionError
from paxos.machine.encoding import as_sent
from paxos.storage.disk import Damage

# These are one replica's trouble. The others may have applied the command, so this one must stop.
FATAL = (Damage, lmdb.Error, MemoryError, VersionError)

# From a machine, these would mislead the client about whether to send its write again.
_RESERVED = (errors.Unavailable, errors.OutcomeUnknown, errors.UnknownClient)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def failure(error: BaseException) -> tuple[int, Any]:
    """The code and detail that stand for `error`. Raises it again if the node must stop."""
    if isinstance(error, FATAL):
        raise error
    text = type(error).__name__
    try:
        if isinstance(error, errors.PaxosError) and not isinstance(error, _RESERVED):
            detail = error.detail
            if len(msgpack.packb(detail)) <= limits.MAX_VALUE_BYTES:
                return error.code, as_sent(detail, msgpack.packb)
        text += f": {error}"
    except FATAL:
        raise
    except Exception:
        text += ", whose details cannot be encoded"
    text = _ADDRESS.sub("", text[: limits.MAX_ERROR_LENGTH])
    return errors.CommandFailed.code, text.encode(errors="backslashreplace").decode()
