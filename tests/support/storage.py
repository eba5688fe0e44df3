"""Stand-ins with which a test decides when storage works, and where it fails."""

import errno
from collections import deque


class ManualClock:
    time = 0.0

    def now(self):
        return self.time


class ManualWorker:
    def __init__(self):
        self.jobs = deque()

    def run(self, job, done, wait_s=0.0):
        self.jobs.append((job, done))

    def step(self):
        job, done = self.jobs.popleft()
        done(job())

    def drain(self):
        while self.jobs:
            self.step()


class File:
    def __init__(self, data=b""):
        self.data = bytearray(data)
        self.synced = bytes(data)


class MemoryDisk:
    """Fails as a full disk does after `steps_left` changes. `crash` is a power cut."""

    def __init__(self, contents=None):
        self.files = {name: File(data) for name, data in (contents or {}).items()}
        self.folders = [dict(self.files)]  # Each listing that a crash could leave.
        self.steps_left = float("inf")

    def contents(self):
        return {name: bytes(file.data) for name, file in self.files.items()}

    def crash(self, random):
        contents = {}
        for name, file in random.choice(self.folders).items():
            size = random.choice([len(file.synced), len(file.data)])
            old = file.synced.ljust(size, b"\0")
            contents[name] = b"".join(
                random.choice([old, file.data])[at : min(at + 512, size)]
                for at in range(0, size, 512)
            )
        return MemoryDisk(contents)

    def _step(self):
        self.steps_left -= 1
        if self.steps_left < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    def list(self):
        return sorted(self.files)

    def size(self, name):
        return len(self.files[name].data)

    def pread(self, name, offset, size):
        return bytes(self.files[name].data[offset : offset + size])

    def pwrite(self, name, offset, data):
        self._step()
        held = self.files[name].data
        held.extend(bytes(max(0, offset - len(held))))
        held[offset : offset + len(data)] = data

    def sync(self, name):
        self._step()
        self.files[name].synced = bytes(self.files[name].data)

    def create(self, name):
        self._step()
        self.files[name] = File()
        self.folders.append(dict(self.files))

    def rename(self, name, new_name):
        self._step()
        self.files[new_name] = self.files.pop(name)
        self.folders.append(dict(self.files))

    def remove(self, name):
        self._step()
        del self.files[name]
        self.folders.append(dict(self.files))

    def sync_folder(self):
        self._step()
        self.folders = [dict(self.files)]
