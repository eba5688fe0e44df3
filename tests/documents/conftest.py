import pytest

from paxos import limits
from paxos.documents.store import DocumentStore
from support.machines import Copy, Direct


@pytest.fixture
def store(tmp_path):
    copy = Copy(tmp_path / "store", DocumentStore)
    yield copy
    copy.close()


@pytest.fixture
def db(store):
    return Direct(store)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 3)


@pytest.fixture
def rows_read(store, monkeypatch):
    """`rows_read(action)` counts the rows that the action gets or scans."""

    def count(action):
        kind = type(store.state.table("heads"))
        get, scan, seen = kind.get, kind.scan, []
        with monkeypatch.context() as patch:
            patch.setattr(kind, "get", lambda *arguments: seen.append(1) or get(*arguments))
            patch.setattr(
                kind,
                "scan",
                lambda *args, **kwargs: (seen.append(1) or row for row in scan(*args, **kwargs)),
            )
            action()
        return len(seen)

    return count
