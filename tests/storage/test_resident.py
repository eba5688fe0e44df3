from contextlib import closing

from paxos.bench.usage import memory_mib
from paxos.storage.lmdb_backend import LmdbBackend


def test_pages_that_were_read_are_unmapped_under_an_open_view(tmp_path):
    rows = [(b"%03d" % n, bytes([n]) * 2**18) for n in range(128)]
    with closing(LmdbBackend(tmp_path)) as backend:
        backend.write(rows)
        backend.commit()
        with closing(backend.view()) as view:
            held = list(view.scan(b""))
            assert held == rows
            before = mapped_mib()
            backend.view().close()
            assert mapped_mib() < before - 24
            assert held == rows


def mapped_mib():
    return memory_mib("self") - memory_mib("self", "RssAnon")
