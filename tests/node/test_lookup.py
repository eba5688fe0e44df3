"""Look-ups, and the order in which a name's addresses are dialled."""

import socket
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest
from twisted.internet.task import Clock

from paxos.formats.address import Address, parse_address
from paxos.launch import TWISTD
from paxos.net import lookup
from paxos.net.dialling import HEAD_START_S, Dialling, Turns
from paxos.net.lookup import is_shared, look_up
from support import resolver
from support.cluster import run_cli
from support.waiting import wait_until


@pytest.fixture
def hosts(monkeypatch):
    hosts = {}
    monkeypatch.setattr(socket, "getaddrinfo", resolver.resolver(hosts))
    monkeypatch.setattr(lookup, "_names", {})
    monkeypatch.setattr(lookup, "FRESH_S", 0)
    return hosts


@pytest.fixture
def held():
    """An entry that answers once `held.release` is set."""
    release = threading.Event()
    yield Mock(side_effect=lambda: release.wait() and ["127.0.0.7"], release=release)
    release.set()


def answer(host):
    name = look_up(host)
    wait_until(lambda: not name.busy)
    return name.addresses


def test_the_last_answer_stands_until_the_name_is_moved_or_withdrawn(hosts):
    for entry, expected in [
        (["127.0.0.1"], ["127.0.0.1"]),
        (Mock(side_effect=socket.gaierror(socket.EAI_AGAIN, "down")), ["127.0.0.1"]),
        (["127.0.0.2"], ["127.0.0.2"]),
        ([], []),
    ]:
        hosts["a"] = entry
        assert answer("a") == expected


def test_a_name_has_one_look_up_at_a_time_or_two_if_that_is_stuck(hosts, held, monkeypatch):
    hosts["a"] = held
    for count in (1, 2):
        (name,) = {look_up("a") for _ in range(20)}
        assert len(name._threads) == count
        monkeypatch.setattr(lookup, "STUCK_S", 0)
    held.release.set()
    wait_until(lambda: name.addresses, "the late answer to be kept")


def test_names_are_limited(hosts, held, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_HOST_NAMES", 2)
    hosts.update(a=held, b=["127.0.0.1"], c=held)
    look_up("a"), answer("b"), look_up("c")
    assert "2 other names are being looked up" in look_up("b").trouble
    assert list(lookup._names) == ["a", "c"]


def test_a_name_is_looked_up_even_if_no_thread_can_start(hosts, monkeypatch):
    hosts["a"] = ["127.0.0.1"]
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError))
    assert look_up("a").addresses == ["127.0.0.1"]


def test_two_families_are_not_taken_for_two_machines(hosts):
    hosts.update(one=["::1", "127.0.0.1"], two=["127.0.0.1", "127.0.0.2"])
    answer("one"), answer("two")
    assert (is_shared("one"), is_shared("two")) == (False, True)


def test_addresses_are_raced_and_take_turns(hosts, monkeypatch):
    hosts["a"] = ["127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"]
    first, second, third, fourth = (Address(each, 1) for each in answer("a"))
    monkeypatch.setattr(lookup, "FRESH_S", 1000)
    clock, turns, failed, tried = Clock(), Turns(), Mock(), {}

    def dial():
        tried.clear()
        attempt = lambda number: tried.setdefault(number, Mock())  # noqa: E731
        dialling = Dialling(Address("a", 1), turns, clock.callLater, attempt, failed)
        clock.advance(0)
        return dialling

    dialling = dial()
    dialling.lost(first, "refused")
    assert list(tried) == [first, second]
    clock.advance(HEAD_START_S)
    dialling.won(third)
    clock.advance(10)
    assert {each: cancel.called for each, cancel in tried.items()} == {
        first: True,
        second: True,
        third: False,
    }
    dialling = dial()
    for number in (fourth, first, second, third):
        assert list(tried)[-1] == number and not failed.called
        dialling.lost(number, "refused")
    failed.assert_called_once_with("refused")


def test_a_name_may_be_as_long_as_dns_allows():
    assert parse_address("a." * 127 + ":1").host == "a." * 127
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_address("a." * 127 + "a:1")


def test_peers_link_under_tls_though_their_names_are_slow_odd_and_partly_dead(
    make_cluster, tmp_path
):
    run_cli(
        "certs", tmp_path, *(f"--node={n}=stack_{n},127.0.0.1" for n in "ab"), "--client=x=admin"
    )
    # Each look-up takes longer than a peer waits for an answer.
    patch = (
        f"import runpy, socket, time; make = runpy.run_path({resolver.__file__!r})['resolver']; "
        "slow = lambda: time.sleep(2.5) or ['127.0.0.9', '127.0.0.1']; "
        "socket.getaddrinfo = make({'stack_a': slow, 'stack_b': slow}); "
    )
    cluster = make_cluster(
        2,
        start=False,
        twistd=(*TWISTD[:-1], patch + TWISTD[-1]),
        node_options={name: ["--tls-dir", Path(tmp_path, name)] for name in "ab"},
        client_options={"tls_dir": tmp_path / "x"},
    )
    founders = ",".join(f"{n.name}=stack_{n.name}.:{n.address.split(':')[1]}" for n in cluster)
    for node in cluster:
        node.options += ["--cluster", founders, "--listen", node.address]
    cluster.start().client().save("key", 1)
