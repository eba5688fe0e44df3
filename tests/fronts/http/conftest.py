import pytest

from support import browser as chromium
from support.cluster import Cluster, run_cli


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Three nodes with HTTP, for tests that break nothing and use keys of their own."""
    with Cluster(tmp_path_factory.mktemp("site"), http=True) as cluster:
        yield cluster.start()
        assert not [node.log for node in cluster if "Traceback" in node.log]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    clients = ["--client", "writer=writer:shop/", "--client", "reader=reader"]
    run_cli("certs", folder, "--node", "a=127.0.0.1", *clients)
    return folder


@pytest.fixture
def secure(make_cluster, certificates):
    """One node with HTTPS."""
    tls_dir = certificates / "a"
    options = {"options": ["--tls-dir", tls_dir], "client_options": {"tls_dir": tls_dir}}
    return make_cluster(1, http=True, **options)


@pytest.fixture(scope="session")
def shared_browser(tmp_path_factory, certificates):
    if not chromium.installed(chromium.PROGRAMS):
        pytest.skip("needs chromium and chromedriver")
    home = tmp_path_factory.mktemp("home")
    if chromium.installed(chromium.CERTIFICATE_PROGRAMS):
        chromium.trust(home, certificates / "writer")
    with chromium.started(home) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    """It has the certificate of a writer who is confined to shop/."""
    shared_browser.resize(chromium.WIDE)
    yield shared_browser
    shared_browser.driver.get("about:blank")
    faults = shared_browser.driver.get_log("browser")
    assert [each for each in faults if "Uncaught" in each["message"]] == []
