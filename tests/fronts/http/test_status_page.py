"""The status page, and what other pages can do, in a real browser."""

import functools
import http.server
import shutil
import threading

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from support.ports import split
from support.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="needs chromium and chromedriver",
)
MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script>"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # No name leads off this machine, and one leads to loopback as a rebound name would.
    names = "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in "headless", "no-sandbox", "no-proxy-server", f"host-resolver-rules={names}":
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def text(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)


def shows(browser, selector, wanted):
    wait_until(lambda: wanted in text(browser, selector), f"{wanted!r} in {selector}")


def test_the_document_browser_is_live_and_shows_text_as_text(site, browser):
    db = site.client()
    db.transact(save={f"many/{n:02}": n for n in range(60)})
    db.save("..", {"big": 2**63 + 1})
    db.save(MARKUP, MARKUP, labels={"env": "prod"})
    browser.get(f"http://{site['a'].http}/")
    shows(browser, "#documents", MARKUP)
    dots, markup = browser.find_elements(By.CSS_SELECTOR, "#documents button")[:2]
    shows(browser, "#documents", f"many/00\t{db.save('many/00', 'busy')}")
    dots.click()  # A change to another row has left this one in place.
    shows(browser, "#history", str(2**63 + 1))
    markup.click()
    shows(browser, "#history", MARKUP)
    browser.find_element(By.CSS_SELECTOR, "#documents-note button").click()
    shows(browser, "#documents", "many/59")
    browser.find_element(By.ID, "selector").send_keys("env=prod\n")
    shows(browser, "#documents", "env=prod")
    assert "many/" not in text(browser, "#documents")
    db.delete(MARKUP)
    shows(browser, "#history", "(deleted)")
    assert browser.execute_script("return [window.ran, document.images.length]") == [None, 0]
    assert browser.get_log("browser") == []
    browser.find_element(By.ID, "selector").send_keys(" oops\n")
    shows(browser, "#documents-note", "bad selector")


def test_the_page_follows_a_failover(make_cluster, browser):
    cluster = make_cluster(http=True)
    old, (watched, other) = cluster.leader(), cluster.followers()
    browser.get(f"http://{watched.http}/")
    shows(browser, "#members", f"{old.name}\tleader\t{old.address}\tup\theld")
    cluster.client(watched).save("k", 1)
    drawn = "return document.querySelector('#throughput path.write').getBBox().height"
    wait_until(lambda: browser.execute_script(drawn) > 50, "the write in the plot")
    old.kill()
    shows(browser, "#members", f"{old.address}\tunreachable")
    shows(browser, "#elections", f"{cluster.leader().name}\t{cluster.status()['ballot']}")
    other.kill()
    shows(browser, "#health", "majority")
    watched.kill()
    shows(browser, "#health", "does not answer")


def test_a_stored_document_never_runs(site, browser):
    site.client().save("page.html", f"<!doctype html>{MARKUP}")
    browser.get(f"http://{site['a'].http}/docs/page.html")
    assert text(browser, "body") == f"<!doctype html>{MARKUP}"
    assert browser.execute_script("return [window.ran, origin]") == [None, "null"]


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
            browser.get(f"http://127.0.0.1:{other.server_port}/")
        finally:
            other.shutdown()
    assert browser.execute_async_script(attempts, f"{url}/docs/secret") == ["rejected"] * 4
    browser.find_element(By.TAG_NAME, "a").click()
    shows(browser, "#health", "Healthy")
    browser.get(f"http://rebound.test:{split(site['a'].http)[1]}/docs/secret")
    assert "the Host must be" in text(browser, "body")
    assert db.read("secret").revision == revision
