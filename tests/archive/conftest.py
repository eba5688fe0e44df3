import contextlib

import pytest

from paxos.documents.store import DocumentStore
from support.machines import Copy


@pytest.fixture
def copy(tmp_path):
    with contextlib.closing(Copy(tmp_path / "replica", DocumentStore)) as copy:
        yield copy


@pytest.fixture
def root(tmp_path):
    return tmp_path / "the archive"


@pytest.fixture
def url(root):
    return root.as_uri()
