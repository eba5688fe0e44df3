import contextlib
import itertools
import os
from random import Random

import attrs
import pytest

from paxos.host import InlineWorker
from paxos.storage.disk import Damage, RealDisk
from paxos.storage.folder import Folder, FolderError, Identity, load_identity, save_identity
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State
from support.storage import ManualClock, MemoryDisk

ME = Identity("1f", "a", "full", "documents", founders=b"\xff")


def used_folder(path):
    folder = Folder.open(path)
    folder.save(ME)
    AcceptorLog(folder.disk, InlineWorker(), ManualClock(), ME.salt, 0)
    State(folder.backend, InlineWorker()).checkpoint(1, lambda: None)
    return folder


def test_a_folder_is_private_and_locked(tmp_path):
    path = tmp_path / "new" / "a"
    folder = used_folder(path)
    assert {entry.stat().st_mode & 0o077 for entry in (path, *path.iterdir())} == {0}
    for read_only in (False, True):
        with pytest.raises(FolderError, match="locked by another process"):
            Folder.open(path, read_only)
    folder.close()
    with contextlib.closing(Folder.open(path)) as folder:
        assert folder.identity == ME


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FolderError, match="Not a directory"):
        Folder.open(tmp_path / "file")


def test_another_format_is_named():
    disk = MemoryDisk()
    save_identity(disk, attrs.evolve(ME, format=7))
    with pytest.raises(FolderError, match="format 7"):
        load_identity(disk)


def test_an_identity_cut_or_garbled_anywhere_is_damage():
    disk = MemoryDisk()
    save_identity(disk, ME)
    data = disk.contents()["identity"]
    for at in range(len(data)):
        for bad in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(Damage):
                load_identity(MemoryDisk({"identity": bad}))


def test_a_power_cut_leaves_the_old_identity_or_the_new():
    formed = attrs.evolve(ME, formed=True)
    for steps, seed in itertools.product(range(7), range(10)):
        disk, allowed = MemoryDisk(), [ME, formed]
        save_identity(disk, ME)
        disk.steps_left = steps
        with contextlib.suppress(OSError):
            save_identity(disk, formed)
            allowed = [formed]
        assert load_identity(disk.crash(Random(seed))) in allowed


@pytest.mark.parametrize("moves", range(5))
def test_setting_aside_keeps_every_file_and_never_leaves_half_a_node(tmp_path, monkeypatch, moves):
    folder = used_folder(tmp_path)
    ours = set(os.listdir(tmp_path))
    (tmp_path / "twistd.pid").touch()
    left = iter(range(moves))

    def rename(*names):
        next(left)
        RealDisk.rename(folder.disk, *names)

    with monkeypatch.context() as patch, contextlib.suppress(StopIteration):
        patch.setattr(folder.disk, "rename", rename)
        folder.set_aside()
    if 0 < moves < len(ours):
        with pytest.raises(Damage):
            _ = folder.identity
    if moves < len(ours):
        folder.set_aside()
    assert {path.name for path in tmp_path.glob("damaged-*/*")} == ours
    assert folder.disk.list() == ["twistd.pid"]
    assert (folder.identity, State(folder.backend, InlineWorker()).checkpointed) == (None, 0)
    folder.close()
