"""The documents' half of the status page, in a real browser."""

import base64

import pytest
from selenium.webdriver import ActionChains, Keys

from support.browser import PHONE
from support.waiting import wait_until
from support.web import fetch

MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script>"
PIXEL = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")
# Where each of the given characters is, from the left.
PLACES = """
    const [selector, wanted] = arguments, range = new Range();
    return [...wanted].map((character) => {
        const nodes = document.createTreeWalker(document.querySelector(selector), 4);
        while (!nodes.nextNode().data.includes(character));
        const at = nodes.currentNode.data.indexOf(character);
        range.setStart(nodes.currentNode, at);
        range.setEnd(nodes.currentNode, at + 1);
        return range.getBoundingClientRect().left;
    });
"""


@pytest.fixture(scope="module")
def db(site):
    return site.client(site["a"])


def test_what_is_stored_stays_text(site, db, browser):
    db.save("..", {"big": 2**63 + 1})
    db.save(MARKUP, f"<svg xmlns='http://www.w3.org/2000/svg'>{MARKUP}</svg>".encode())
    db.save(MARKUP, MARKUP, labels={"env": "prod"})
    browser.open(site["a"])
    browser.link("..").click()
    browser.shows("#history", str(2**63 + 1))
    browser.link(MARKUP).click()
    browser.shows("#history", MARKUP)
    browser.find("#selector").send_keys("env=prod\n")
    browser.lists([MARKUP])
    browser.driver.back()
    browser.shows("#history", "binary")
    assert browser.run("return [window.ran, document.images.length]") == [None, 0]
    assert browser.driver.get_log("browser") == []
    browser.find("#selector").send_keys("a b\n")
    browser.shows("#documents-note", "bad selector")


def test_every_page_is_live_and_has_an_address(site, db, browser):
    keys = [f"many/{n:03}" for n in range(120)]
    db.transact(save=dict.fromkeys(keys, 0))
    browser.open(site["a"])
    browser.find("#prefix").send_keys("many/\n")
    browser.lists(keys[:50])
    browser.link("Next").click()
    browser.lists(keys[50:100])
    browser.shows("#count", "120 in this list")
    db.delete(keys.pop(60))
    browser.lists(keys[50:100])
    browser.shows("#count", "119 in this list")
    browser.link("many/051").click()
    browser.open(site["b"])
    browser.driver.back()
    browser.driver.back()
    browser.driver.refresh()
    browser.lists(keys[50:100])
    browser.shows("#history-title", "many/051")
    assert browser.find("#prefix").get_property("value") == "many/"
    browser.link("Next").click()
    browser.lists(keys[100:])
    for page in keys[50:100], keys[:50]:
        browser.link("Previous").click()
        browser.lists(page)
    assert browser.texts("#documents-pages a[href]") == ["First", "Next"]
    browser.driver.back()
    browser.lists(keys[50:100])


def test_a_deleted_key_has_its_history_with_dates(site, db, browser):
    for n in range(12):
        db.save("gone", f"draft {n}.", ttl=3600)
    [last] = fetch(site["a"], "/docs/?prefix=gone").json["documents"]
    db.delete("gone")
    browser.open(site["a"])
    browser.find("#prefix").send_keys("gone\n")
    browser.shows("#history", "(deleted)")
    dates = [last[name][:19].replace("T", " ") for name in ("saved_at", "expires_at")]
    assert "version 12 · {} · expires {}".format(*dates) in browser.text("#history")
    browser.link("Older").click()
    browser.shows("#history", "draft 0.")
    assert len(browser.texts("article")) == 3


def test_any_value_is_shown_whole_or_downloaded(site, db, browser):
    small, large = "small text\n" * 300 + "end", "\ufeff" + "large text\n" * 200_000 + "end"
    image, junk = PIXEL + bytes(9000), bytes(range(256)) * 99
    for value in junk, PIXEL, image, large, small:
        db.save("files/page.html", value)
    browser.open(site["a"], key="files/page.html")
    browser.shows("#history", small)
    for _ in range(3):
        button = browser.find("#history button")
        button.click()
        wait_until(lambda: "Loading" not in "".join(browser.texts(".kind")), "the value")
    assert browser.texts("#history pre") == [small, large.replace("\ufeff", "\\u{feff}")]
    widths = "return [...document.images].map((image) => image.naturalWidth)"
    wait_until(lambda: browser.run(widths) == [1, 1], "both images")
    for n, value in (2, large.encode()), (5, junk):
        browser.find(f"article:nth-child({n}) [download]").click()
        wait_until(lambda value=value: value in browser.downloaded(), "the download")
    assert not list(browser.downloads.glob("*.html"))


def test_focus_and_clicks_outlast_writes(site, db, browser):
    db.transact(save={"busy/b": 0, "busy/c": 0})
    browser.open(site["a"], prefix="busy/")
    browser.lists(["busy/b", "busy/c"])
    browser.find("#search button").send_keys(Keys.TAB)
    db.transact(save={"busy/a": 1, "busy/b": 1})
    browser.lists(["busy/a", "busy/b", "busy/c"])
    ActionChains(browser.driver).send_keys(Keys.ENTER).perform()
    browser.shows("#history-title", "busy/b")

    ActionChains(browser.driver).click_and_hold(browser.link("busy/c")).perform()
    asked = len(browser.requests("/view"))
    db.transact(save={"busy/c": 2}, delete=["busy/a"])
    wait_until(lambda: len(browser.requests("/view")) >= asked + 4, "the news of the write")
    ActionChains(browser.driver).release().perform()
    browser.shows("#history-title", "busy/c")
    db.delete("busy/c")
    browser.lists(["busy/b"])
    assert browser.run("return document.activeElement.textContent") == "busy/b"


def test_an_open_page_is_no_load_and_no_client(site, db, browser):
    def reads():
        lines = fetch(site["a"], "/metrics").body.decode().splitlines()
        return [line for line in lines if line.startswith(("paxos_reads_", "paxos_read_duration"))]

    for n in 0, 0, 1, 2:
        db.save(f"large/{n}", "x" * 900_000)
    before = reads()
    browser.open(site["a"], prefix="large/", key="large/0")
    browser.shows("#history", "text, 878.9 KiB")
    browser.lists(["large/0", "large/1", "large/2"])
    browser.run("performance.clearResourceTimings()")
    browser.shows("#history", f"revision {db.save('large/0', 'y' * 900_000)}")
    browser.refreshes(1)
    assert sum(browser.requests("/view")) < 30_000
    assert max(browser.requests("/status")) < 4000
    assert reads() == before


def test_a_phone_has_room_for_everything(site, db, browser):
    labels = {"n" * 128: "v" * 128}
    keys = [f"phone/{n:02}" for n in range(30)] + ["phone/" + "k" * 1018]
    db.transact(save=dict.fromkeys(keys, "x" * 500), labels={keys[0]: labels})
    browser.resize(PHONE)
    browser.open(site["a"], prefix="phone/")
    browser.lists(keys)
    assert browser.box("#documents a")["height"] < 30
    browser.link(keys[0]).click()
    browser.shows("#history", "xxx")
    wait_until(lambda: browser.in_view("#history-title") and browser.in_view("#history pre"))
    too_wide = """return [...document.querySelectorAll("body *")].filter(
        (one) => one.getBoundingClientRect().right > innerWidth).map((one) => one.outerHTML)"""
    assert browser.run(too_wide) == []


def test_what_differs_looks_different(site, db, browser):
    values = [42, "42", "42 ", 42.0, b"42", None, "null", "", "4\u200b2", ["42"], '["42"]']
    keys = ["a", "a ", "a  ", "a\u00a0", "a\u200b", "a\n", "\u00e9", "e\u0301", "a\u202e"]
    db.transact(save={f"alike/{key}": 0 for key in keys})
    for value in values[1:]:
        db.save("values", value)
    browser.open(site["a"], prefix="alike/", key="values")
    browser.shows("#history", "version 10")
    db.save("values", values[0])
    browser.shows("#history", "version 11")
    assert len(set(browser.texts("#history pre"))) == 10
    assert browser.texts(".kind")[:2] == ["number", "text, 6 bytes"]
    browser.shows("#count", "9 in this list")
    pictures = {
        link.screenshot_as_png for link in browser.driver.find_elements("css selector", "li a")
    }
    assert len(pictures) == len(keys)


def test_text_from_right_to_left_keeps_its_order(site, db, browser):
    db.save("rtl/אב/גד/1", {"אב": "גד"})
    db.save("rtl/אב/גד/1", "אב ג!\nabc")
    browser.open(site["a"], prefix="rtl/", key="rtl/אב/גד/1")
    browser.shows("#history", "abc")
    browser.shows("#documents", "rtl/")
    for selector, from_the_left in {
        "#documents a": "rבאדג1",
        "#history-title": "Hבאדג1",
        "article:nth-child(1) pre": "!גבא",
        "article:nth-child(2) pre": "בא:דג",
    }.items():
        places = browser.run(PLACES, selector, from_the_left)
        assert places == sorted(places), selector
