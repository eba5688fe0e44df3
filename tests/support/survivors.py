"""Stopped nodes' folders, written slot by slot."""

import contextlib

import msgpack
import pytest

from paxos.archive.file import ArchiveError
from paxos.archive.restore import restore
from paxos.consensus.membership import Member, Membership
from paxos.documents.store import DocumentStore
from paxos.host import InlineWorker
from paxos.machine.executor import Executor
from paxos.storage.folder import Folder, Identity
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State
from support.storage import ManualClock


def members(names):
    return Membership(tuple(Member(name, name, f"{name}:1") for name in names))


def save(key, value=0):
    entry = msgpack.packb(["due", ["save", key, msgpack.packb(value)]])
    return msgpack.packb([0.0, [entry], 0.0])


@contextlib.contextmanager
def new_folder(path, voters, cluster="c1"):
    """The log and the executor of a node that is named as its folder is. `w` is a witness."""
    name, founders = path.name, members(voters).encode()
    kind, machine = ("witness", None) if name == "w" else ("full", DocumentStore())
    with contextlib.closing(Folder.open(path)) as folder:
        folder.save(Identity(name, name, kind, "m:DocumentStore", founders, True, cluster))
        executor = Executor(State(folder.backend, InlineWorker()), machine)
        executor.load(cluster)
        log = AcceptorLog(folder.disk, InlineWorker(), ManualClock(), folder.identity.salt, 0)
        yield log, executor
        log.sync(lambda: None)
        log.tick()


def refusal(tmp_path, *paths):
    with pytest.raises(ArchiveError) as caught:
        restore(paths, tmp_path / "refused")
    assert not list((tmp_path / "refused").glob("*"))
    return str(caught.value)
