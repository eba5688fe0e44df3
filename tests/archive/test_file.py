import io
import os

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paxos.archive import restore as restore_module
from paxos.archive.file import ArchiveError, BackupReader, Header, write_backup
from paxos.archive.restore import restore
from paxos.storage.checksum import seal
from paxos.storage.disk import Damage
from paxos.storage.folder import Folder
from paxos.storage.snapshot import BadSnapshot, decode_chunk

HEADER = Header(7, "c1", "paxos.documents.store:DocumentStore", 0)
CHUNKS = [seal(msgpack.packb([7, n, n == 1, {"t": [[b"%d" % n, b"v"]]}])) for n in range(2)]


def backup_of(chunks=CHUNKS, header=HEADER):
    file = io.BytesIO()
    write_backup(file, header, chunks)
    return file.getvalue()


def read(data):
    reader = BackupReader(io.BytesIO(data), "it")
    return reader.header, list(reader.chunks())


def test_a_backup_cut_lengthened_or_flipped_anywhere_is_refused():
    data = backup_of()
    assert read(data) == (HEADER, CHUNKS)
    for at in range(len(data)):
        with pytest.raises(ArchiveError, match="cut short"):
            read(data[:at])
        for bit in range(8):
            with pytest.raises(ArchiveError):
                read(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
    with pytest.raises(ArchiveError, match="checksum"):
        read(data + b"\n")


ANYTHING = st.recursive(
    st.none() | st.integers(0, 9) | st.binary(max_size=2) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(ANYTHING | ANYTHING.map(lambda tables: [1, 0, True, tables]))
def test_a_well_sealed_chunk_is_rows_or_is_refused(content):
    try:
        chunk = decode_chunk(seal(msgpack.packb(content)))
    except BadSnapshot:
        return
    assert {type(part) for rows in chunk.tables.values() for row in rows for part in row} <= {bytes}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (backup_of()[:-1], "cut short"),
        (backup_of(CHUNKS[:1]), "cut short"),
        (backup_of(CHUNKS[::-1]), "out of order"),
        (b"paxos backup 1\n", "format"),
        (b'{"key": "k"}\n', "not a paxos backup"),
        (backup_of(header=Header(7, "c1", "m:M", 2**62)), "date"),
    ],
    ids=range(6),
)
def test_a_refused_restore_leaves_the_folder_empty(tmp_path, data, cause):
    source, target = tmp_path / "backup", tmp_path / "a"
    source.write_bytes(data)
    target.mkdir()
    with pytest.raises(ArchiveError, match=cause):
        restore(source, target)
    assert os.listdir(target) == []
    source.write_bytes(backup_of())
    assert restore(source, target).slot == 7


def test_restore_leaves_a_folder_with_files_alone(tmp_path):
    (tmp_path / "backup").write_bytes(backup_of())
    tmp_path.chmod(0o755)
    with pytest.raises(ArchiveError, match="not empty"):
        restore(tmp_path / "backup", tmp_path)
    assert (os.listdir(tmp_path), tmp_path.stat().st_mode & 0o777) == (["backup"], 0o755)


def test_no_node_starts_on_a_restore_that_was_killed(tmp_path, monkeypatch):
    (tmp_path / "backup").write_bytes(backup_of())
    if (pid := os.fork()) == 0:
        try:
            monkeypatch.setattr(restore_module.Folder, "save", lambda *_: os._exit(7))
            restore(tmp_path / "backup", tmp_path / "a")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    folder = Folder.open(tmp_path / "a")
    with pytest.raises(Damage):
        _ = folder.identity
    folder.close()
