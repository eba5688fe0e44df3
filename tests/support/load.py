"""Writers that keep going through a fault, and remember what was acknowledged."""

import itertools
import threading
import uuid

from support.waiting import wait_until


class Load:
    """Saves distinct keys while the block runs. Any failed or lost write fails the test."""

    def __init__(self, client, writers=2):
        self.client = client
        self.prefix = f"load/{uuid.uuid4().hex[:8]}/"
        self.acknowledged = {}
        self._errors = []
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._write, args=(n,)) for n in range(writers)]

    def _write(self, writer):
        for number in itertools.count():
            if self._stopping.wait(0.002):
                return
            key = f"{self.prefix}{writer}/{number}"
            try:
                self.acknowledged[key] = self.client.save(key, key)
            except Exception as error:
                self._errors.append(error)
                return

    def progress(self, writes=20):
        goal = len(self.acknowledged) + writes
        wait_until(lambda: self._errors or len(self.acknowledged) >= goal, "more writes")
        assert not self._errors

    def check(self, client):
        """Every acknowledged write is there, at its revision, and was applied once."""
        found = {d.key: (d.value, d.revision, d.version) for d in client.list(self.prefix)}
        assert found == {key: (key, revision, 1) for key, revision in self.acknowledged.items()}

    def __enter__(self):
        for thread in self._threads:
            thread.daemon = True
            thread.start()
        self.progress()
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.progress()
        finally:
            self._stopping.set()
            for thread in self._threads:
                thread.join()
        if kind is None:
            assert not self._errors
            self.check(self.client)
