"""The real clock and worker, on a reactor of their own."""

import threading
import time

import pytest
from twisted.internet.selectreactor import SelectReactor

from paxos.net.clock import SteadyClock
from paxos.net.worker import ThreadWorker


@pytest.fixture
def reactor():
    reactor = SelectReactor()
    rescue = threading.Timer(20, reactor.callFromThread, [reactor.crash])
    rescue.start()
    yield reactor
    rescue.cancel()


def run(reactor):
    reactor.run(installSignalHandlers=False)


@pytest.mark.parametrize("step_s", [-3600, 3600])
@pytest.mark.parametrize("delay_s", [0, 0.1])
def test_a_stepped_date_neither_stalls_nor_hurries_a_timer(reactor, step_s, delay_s):
    failures, waited = [], []
    clock = SteadyClock(reactor, failures.append)
    start = clock.now()

    def fire():
        waited.append(clock.now() - start)
        reactor.crash()

    clock.call_later(delay_s, fire)
    reactor.seconds = lambda: time.time() + step_s
    run(reactor)
    clock.stop()
    assert len(waited) == 1 and waited[0] >= delay_s and not failures


def test_timers_fire_in_order_and_none_after_a_failure_stops_the_clock(reactor):
    seen = []

    def fail(error):
        seen.append(type(error))
        clock.stop()
        reactor.callLater(0.05, reactor.crash)

    clock = SteadyClock(reactor, fail)
    clock.call_later(0, lambda: seen.append("first"))
    clock.call_later(0.01, lambda: seen.append("second"))
    clock.call_later(0.02, lambda: 1 / 0)
    clock.call_later(0.03, lambda: seen.append("late"))
    run(reactor)
    assert seen == ["first", "second", ZeroDivisionError]


def test_every_result_is_delivered_once_and_in_order_however_the_waits_race(reactor):
    results, failures, count = [], [], 3000
    worker = ThreadWorker("test", reactor, failures.append)

    def submit(number):
        worker.run(lambda: number, done, wait_s=(number % 4) * 1e-5)

    def done(number):
        results.append(number)
        if number + 1 == count:
            reactor.crash()
        else:
            reactor.callLater(0, submit, number + 1)

    reactor.callLater(0, submit, 0)
    run(reactor)
    worker.stop()
    assert results == list(range(count)) and not failures


def test_a_quick_job_is_done_before_run_returns_and_a_stalled_one_later(reactor):
    results, disk = [], threading.Event()
    worker = ThreadWorker("test", reactor, results.append)
    worker.run(lambda: "quick", results.append, wait_s=20)
    worker.run(disk.wait, results.append, wait_s=0.001)
    worker.run(lambda: None, lambda _: reactor.crash(), wait_s=20)
    assert results == ["quick"]
    disk.set()
    run(reactor)
    worker.stop()
    assert results == ["quick", True]


def test_no_job_runs_after_one_has_failed(reactor):
    seen = []
    worker = ThreadWorker("test", reactor, lambda error: (seen.append(error), reactor.crash()))
    worker.run(lambda: 1 / 0, seen.append)
    worker.run(lambda: seen.append("ran"), seen.append)
    run(reactor)
    worker.stop()
    worker.join()
    assert [type(each) for each in seen] == [ZeroDivisionError]
