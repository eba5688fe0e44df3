"""A headless Chromium that reaches only loopback, and ways to see what its page shows."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

from selenium import webdriver
from selenium.webdriver.common.by import By

from support.waiting import wait_until

PROGRAMS = ("chromium", "chromedriver")
CERTIFICATE_PROGRAMS = ("certutil", "pk12util", "openssl")
WIDE, PHONE = (1200, 900), (360, 640)


def installed(programs):
    return all(map(shutil.which, programs))


def trust(home, tls_dir):
    """Have a browser that starts in this home trust an authority, and present a certificate."""
    folder, bundle = home / ".pki" / "nssdb", home / "browser.p12"
    folder.mkdir(parents=True)
    store, files = ["-d", f"sql:{folder}"], ["-in", "cert.pem", "-inkey", "key.pem"]
    for command in (
        ["certutil", *store, "-N", "--empty-password"],
        ["certutil", *store, "-A", "-n", "paxos", "-t", "C,,", "-i", "ca.pem"],
        ["openssl", "pkcs12", "-export", *files, "-out", bundle, "-passout", "pass:"],
        ["pk12util", *store, "-i", bundle, "-W", ""],
    ):
        subprocess.run(command, cwd=tls_dir, check=True, capture_output=True)


@contextmanager
def started(home):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # No name leads off this machine, and one leads to loopback as a rebound name would.
    names = "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = "headless", "no-sandbox", "no-proxy-server", "disable-background-networking"
    for flag in *flags, f"host-resolver-rules={names}":
        options.add_argument(f"--{flag}")
    choice = {"https://127.0.0.1:*,*": {"setting": {"filters": [{}]}}}
    preferences = {
        "profile.content_settings.exceptions.auto_select_certificate": choice,
        "download.default_directory": str(home / "downloads"),
    }
    options.add_experimental_option("prefs", preferences)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    env = os.environ | {"HOME": str(home), "TZ": "UTC"}
    service = webdriver.ChromeService(shutil.which("chromedriver"), env=env)
    with webdriver.Chrome(options, service) as driver:
        driver.set_page_load_timeout(30)
        yield Browser(driver, home / "downloads")


class Browser:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads
        self.run = driver.execute_script

    def resize(self, size):
        width, height = size
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def open(self, node, scheme="http", **address):
        self.driver.get("about:blank")
        self.driver.get(f"{scheme}://{node.http}/#{urlencode(address)}")

    def find(self, selector):
        return wait_until(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def link(self, text):
        """Once it leads somewhere else."""
        script = """return [...document.querySelectorAll("a[href]")].find(
            (link) => link.textContent === arguments[0] && link.href !== location.href)"""
        return wait_until(lambda: self.run(script, text), f"the link {text!r}")

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0]).innerText", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent)"
        return self.run(script, selector)

    def shows(self, selector, wanted):
        wait_until(lambda: wanted in self.text(selector), f"{wanted!r} in {selector}")

    def lists(self, keys):
        wait_until(lambda: self.texts("#documents a") == list(keys), json.dumps(list(keys)))

    def box(self, selector):
        script = "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()"
        return self.run(script, selector)

    def in_view(self, selector):
        box, (width, height) = self.box(selector), self.run("return [innerWidth, innerHeight]")
        return (
            0 <= box["left"] < box["right"] <= width and 0 <= box["top"] < box["bottom"] <= height
        )

    def downloaded(self):
        files = self.downloads.glob("[!.]*")  # A file is renamed once it is whole.
        return [file.read_bytes() for file in files if file.suffix != ".crdownload"]

    def requests(self, path):
        """The bytes that each request for this path has brought."""
        script = """return performance.getEntriesByType("resource").filter(
            (one) => new URL(one.name).pathname === arguments[0]).map((one) => one.transferSize)"""
        return self.run(script, path)

    def refreshes(self, count):
        wanted = len(self.requests("/status")) + count
        wait_until(lambda: len(self.requests("/status")) >= wanted, f"{count} refreshes")
