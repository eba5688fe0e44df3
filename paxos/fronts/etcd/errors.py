"""How a failure appears to an etcd client. Go clients match these texts exactly."""

from paxos import errors
from paxos.fronts.etcd.calls import CallError, Code

Status = tuple[Code, str]

NO_KEY = Code.INVALID_ARGUMENT, "etcdserver: key is not provided"
KEY_NOT_FOUND = Code.INVALID_ARGUMENT, "etcdserver: key not found"
VALUE_PROVIDED = Code.INVALID_ARGUMENT, "etcdserver: value is provided"
LEASE_PROVIDED = Code.INVALID_ARGUMENT, "etcdserver: lease is provided"
TOO_MANY_OPERATIONS = Code.INVALID_ARGUMENT, "etcdserver: too many operations in txn request"
DUPLICATE_KEY = Code.INVALID_ARGUMENT, "etcdserver: duplicate key given in txn request"
INVALID_SORT = Code.INVALID_ARGUMENT, "etcdserver: invalid sort option"
TOO_LARGE = Code.INVALID_ARGUMENT, "etcdserver: request is too large"
COMPACTED = Code.OUT_OF_RANGE, "etcdserver: mvcc: required revision has been compacted"
FUTURE_REVISION = Code.OUT_OF_RANGE, "etcdserver: mvcc: required revision is a future revision"
NO_SPACE = Code.RESOURCE_EXHAUSTED, "etcdserver: mvcc: database space exceeded"
TOO_MANY_REQUESTS = Code.RESOURCE_EXHAUSTED, "etcdserver: too many requests"
LEASE_NOT_FOUND = Code.NOT_FOUND, "etcdserver: requested lease not found"
LEASE_EXISTS = Code.FAILED_PRECONDITION, "etcdserver: lease already exists"
TTL_TOO_LARGE = Code.OUT_OF_RANGE, "etcdserver: too large lease TTL"
DENIED = Code.PERMISSION_DENIED, "etcdserver: permission denied"
NO_LEADER = Code.UNAVAILABLE, "etcdserver: no leader"
TIMED_OUT = Code.UNAVAILABLE, "etcdserver: request timed out"

_CAUSES = {"duplicate": DUPLICATE_KEY, "future": FUTURE_REVISION}


def status_of(error: Exception) -> Status:
    match error:
        case CallError():
            return error.code, error.text
        case errors.InvalidRequest():
            cause = error.facts.get("cause", "")
            return _CAUSES.get(cause, (Code.INVALID_ARGUMENT, f"paxos: {error}"))
        case errors.NotFound():
            return KEY_NOT_FOUND if "key" in error.facts else LEASE_NOT_FOUND
        case errors.Compacted():
            return COMPACTED
        case errors.Forbidden():
            return DENIED
        case errors.Unavailable():
            return Code.UNAVAILABLE, f"paxos: try another node, since {error}"
        case errors.OutcomeUnknown():
            return NO_SPACE if "no_space" in error.facts else TIMED_OUT
    return Code.INTERNAL, f"paxos: {type(error).__name__}: {error}"
