"""The number by which an operator names a moment in a cluster's past."""

from paxos.documents.store import DocumentStore
from paxos.machine.executor import Executor


def revision_of(executor: Executor) -> int:
    """A state machine other than the document store has no revisions, so its slots stand in."""
    machine = executor.machine
    return machine.revision if isinstance(machine, DocumentStore) else executor.applied
