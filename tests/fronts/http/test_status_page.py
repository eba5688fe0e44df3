"""The cluster's half of the status page, and what other pages can do, in a real browser."""

import functools
import http.server
import itertools
import re
import threading

import pytest

from paxos.formats.versions import NEWEST
from support.browser import CERTIFICATE_PROGRAMS, installed
from support.ports import split
from support.waiting import wait_until

MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script>"


def member(browser, node):
    rows = [line.split("\t") for line in browser.text("#members").splitlines()]
    cells = next(row for row in rows if row[0] == node.name)
    return dict(zip(browser.texts("#member-columns th"), cells, strict=True))


def test_the_page_stays_true_as_the_cluster_falls_apart(make_cluster, browser):
    cluster = make_cluster(http=True)
    old, (watched, other) = cluster.leader(), cluster.followers()
    cluster.client(watched).transact(save={"one": "first value", "two": "second value"})
    browser.open(watched, key="one")
    browser.shows("#health", "Healthy · 3 of 3 members up")
    browser.shows("#members", f"{old.name}\tleader\t{old.address}\tup\theld")
    browser.shows("#summary", f"cluster version {NEWEST} · 2 documents")
    sizes = [member(browser, other)[name] for name in ("State file", "In use", "Disk free")]
    assert all(re.fullmatch(r"[0-9.]+ (.iB|bytes)", size) for size in sizes), sizes
    drawn = "return document.querySelector('#throughput path.write').getBBox().height"
    wait_until(lambda: browser.run(drawn) > 50, "the write in the plot")

    old.kill()
    browser.shows("#health", "Degraded · 2 of 3 members up")
    assert browser.texts("#health .good") == []
    assert member(browser, old)["State"].startswith("unreachable for ")
    browser.shows("#elections", f"{cluster.leader().name}\t{cluster.status()['ballot']}")
    other.kill()
    browser.shows("#health", "majority")

    browser.shows("#history", "first value")
    watched.freeze()
    browser.link("two").click()
    browser.shows("#history-title", "two")
    assert (browser.text("#history-note"), browser.text("#history")) == ("Loading…", "")
    browser.shows("#health", "does not answer")
    watched.thaw()
    browser.shows("#history", "second value")
    browser.shows("#health", "majority")

    browser.resize((1200, 400))
    browser.run("scrollTo(0, document.body.scrollHeight)")
    watched.kill()
    browser.shows("#health", "does not answer")
    assert re.search(r"since [-0-9]{10} [:0-9]{8}", browser.text("#health"))
    assert browser.run("return scrollY") > 100 and browser.in_view("#health")
    assert "second value" in browser.text("#history")
    browser.link("one").click()
    browser.shows("#history-note", "Waiting for the node")
    assert "fetch" not in browser.text("body")

    watched.start()
    browser.shows("#history", "first value")
    browser.shows("#health", "1 of 3 members up")
    for node in old, other:
        assert list(member(browser, node).values())[3:] == ["unreachable", *[""] * 6]
    assert member(browser, watched)["Applied slot"] and not member(browser, watched)["Lag"]


def test_one_slow_write_leaves_four_lines_readable(site, browser):
    script = """
        const [done] = arguments, { addSamples, drawTraffic } = await import("/traffic.js");
        const read = { per_s: 9, p50_ms: 0.02, p99_ms: 0.2 };
        const write = (at) => ({ per_s: 9, p50_ms: 2, p99_ms: at === 3 ? 9000 : 10 });
        const samples = [1, 2, 3, 4].map((at) => ({ at, read, write: write(at) }));
        addSamples({ now: 90, samples });
        drawTraffic();
        const start = (path) => path.getPointAtLength(0).y;
        done([...document.querySelectorAll("#latency path")].map(start));
    """
    browser.driver.get(f"http://{site['a'].http}/")
    heights = sorted(browser.driver.execute_async_script(script))
    assert len(heights) == 4
    assert min(lower - upper for upper, lower in itertools.pairwise(heights)) > 10


@pytest.mark.skipif(not installed(CERTIFICATE_PROGRAMS), reason="needs libnss3-tools and openssl")
def test_a_confined_role_sees_its_own_documents_over_tls(secure, browser):
    secure.client().transact(save={"shop/cart": "mine", "shop/till": 1, "secret": "theirs"})
    browser.open(secure["a"], "https")
    browser.lists(["shop/cart", "shop/till"])
    browser.shows("#count", "2 in this list")
    browser.shows("#summary", "covers the prefix shop/")
    browser.link("shop/cart").click()
    browser.shows("#history", "mine")
    browser.open(secure["a"], "https", prefix="s", key="secret")
    for note in "#documents-note", "#history-note":
        browser.shows(note, "confined to keys that begin with 'shop/'")
    assert "theirs" not in browser.text("body") and browser.texts("#documents a") == []
    browser.find("#prefix").clear()
    browser.find("#prefix").send_keys("\n")
    browser.lists(["shop/cart", "shop/till"])


def test_a_stored_document_never_runs(site, browser):
    site.client().save("page.html", f"<!doctype html>{MARKUP}")
    browser.driver.get(f"http://{site['a'].http}/docs/page.html")
    assert browser.text("body") == f"<!doctype html>{MARKUP}"
    assert browser.run("return [window.ran, origin]") == [None, "null"]


def test_another_site_can_neither_read_nor_write(site, browser, tmp_path):
    db, url = site.client(), f"http://{site['a'].http}"
    revision = db.save("secret", "window.stolen = 1")
    (tmp_path / "index.html").write_text(f"<a href='{url}/'>status</a>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    attempts = """
        const [url, done] = arguments;
        const script = new Promise((onload, onerror) => document.body.append(
            Object.assign(document.createElement("script"), {src: url, onload, onerror})));
        const calls = [{}, {method: "PUT", body: "x"}, {method: "DELETE"}].map(
            async (options) => { if (!(await fetch(url, options)).ok) throw new Error() });
        Promise.allSettled([script, ...calls]).then((all) => done(all.map((one) => one.status)));
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            browser.driver.get(f"http://127.0.0.1:{other.server_port}/")
        finally:
            other.shutdown()
    assert browser.driver.execute_async_script(attempts, f"{url}/docs/secret") == ["rejected"] * 4
    browser.find("a").click()
    browser.shows("#health", "Healthy")
    browser.driver.get(f"http://rebound.test:{split(site['a'].http)[1]}/docs/secret")
    assert "the Host must be" in browser.text("body")
    assert db.read("secret").revision == revision
