"""The real worker: one thread that runs blocking jobs in order."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class _Task:
    __slots__ = ("awaited", "done", "error", "finished", "job", "result")

    def __init__(self, job: Callable[[], Any], done: Callable[[Any], object]) -> None:
        self.job = job
        self.done = done
        self.result: Any = None
        self.error: Exception | None = None
        self.awaited = False
        self.finished = threading.Lock()  # held until the job has run
        self.finished.acquire()


class ThreadWorker:
    def __init__(self, name: str, reactor: Any, fail: Callable[[Exception], object]) -> None:
        self._reactor = reactor
        self._fail = fail
        self._queue: SimpleQueue[_Task | None] = SimpleQueue()
        self._undelivered: deque[_Task] = deque()
        self._stopped = False
        self._broken = False
        self._thread = threading.Thread(target=self._work, name=f"paxos-{name}", daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], T], done: Callable[[T], object], wait_s: float = 0.0) -> None:
        task = _Task(job, done)
        task.awaited = wait = wait_s > 0 and not self._undelivered
        self._undelivered.append(task)
        self._queue.put(task)
        if wait:
            if task.finished.acquire(timeout=wait_s):
                task.finished.release()
            # The thread finishes and then reads `awaited`; we clear it and then look for the
            # finish. So at least one of us delivers.
            task.awaited = False
            self._deliver()

    def stop(self) -> None:
        """Drop the jobs that have not begun, and deliver nothing more."""
        self._stopped = True
        self._queue.put(None)

    def join(self) -> None:
        self._thread.join()

    def _work(self) -> None:
        while (task := self._queue.get()) is not None and not (self._stopped or self._broken):
            try:
                task.result = task.job()
            except Exception as error:
                task.error = error
                self._broken = True  # a sync that follows a failed one proves nothing
            task.finished.release()
            if not task.awaited:
                self._reactor.callFromThread(self._deliver)
            del task  # or an idle thread would keep the last job's buffers

    def _deliver(self) -> None:
        tasks = self._undelivered
        while tasks and not tasks[0].finished.locked() and not self._stopped:
            task = tasks.popleft()
            try:
                if task.error is not None:
                    raise task.error
                task.done(task.result)
            except Exception as error:
                self._fail(error)
