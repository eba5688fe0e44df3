"""Fetches etcd, ZooKeeper and PySyncObj, and compiles their drivers. Needs Debian 12 and javac.

Everything goes in one cache folder; delete it to uninstall, or after changing a driver.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from report import BenchError

DRIVERS = Path(__file__).resolve().parent / "drivers"
CACHE = Path(tempfile.gettempdir()) / f"peers-cache-{os.getuid()}"
DEBIAN = CACHE / "debian"
PYTHON = CACHE / "venv/bin/python"
ETCD = CACHE / "etcd"
ETCD_SUITE = "trixie"  # Debian 13 has etcd 3.5, which reads far faster than Debian 12's 3.4.
BENCHMARK = CACHE / "benchmark"
APISERVER = CACHE / "kubernetes/bin/kube-apiserver"
KUBERNETES = "kubernetes-server=1.34.3"
GO_PACKAGES = ["golang-go", "golang-etcd-server-dev"]
PYTHON_PACKAGES = ["pysyncobj==0.3.17"]
JARS = ["zookeeper", "zookeeper-jute", "slf4j-api", "slf4j-nop", "metrics-core", "snappy-java"]
JARS += ["commons-io", "netty-handler", "netty-transport", "netty-common", "netty-buffer"]
CLASSPATH = ":".join([str(CACHE), *(f"{DEBIAN}/usr/share/java/{jar}.jar" for jar in JARS)])


def call(*argv: object, cwd: Path = CACHE, **env: str) -> str:
    return subprocess.check_output([*map(str, argv)], cwd=cwd, env=os.environ | env, text=True)


def _own_cache() -> None:
    CACHE.mkdir(mode=0o700, exist_ok=True)
    if CACHE.lstat().st_uid != os.getuid():
        raise BenchError(f"{CACHE} belongs to another user")


def install_etcd() -> Path:
    _own_cache()
    if not ETCD.exists():
        with _fetched("deb", ETCD_SUITE, "download", "etcd-server") as folder:
            call("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "root")
            (folder / "root/usr/bin/etcd").rename(ETCD)
    return ETCD


def install() -> None:
    install_etcd()
    if (CACHE / "installed").exists():
        return
    if not shutil.which("javac"):
        raise BenchError("javac 17 or later is needed (Debian: default-jdk-headless)")
    _unpack([*GO_PACKAGES, "libzookeeper-java"])
    _build_go(CACHE / "etcd_driver", DRIVERS / "etcd_driver.go")
    call("javac", "-cp", CLASSPATH, "-d", CACHE, DRIVERS / "ZkDriver.java")
    call(sys.executable, "-m", "venv", CACHE / "venv")
    call(PYTHON, "-m", "pip", "install", "--quiet", *PYTHON_PACKAGES)
    (CACHE / "installed").touch()


def install_benchmark() -> None:
    """etcd's own, with decimal keys. Debian has it only as source."""
    _own_cache()
    if BENCHMARK.exists():
        return
    _unpack(GO_PACKAGES)
    tree = DEBIAN / "usr/share/gocode/src/go.etcd.io/etcd"
    with _fetched("deb-src", "bookworm", "source", "--download-only", "etcd") as folder:
        [source] = folder.glob("*.orig.tar.gz")
        call(
            "tar",
            "-xf",
            source,
            "--strip-components=1",
            "--wildcards",
            "*/tools/benchmark",
            cwd=tree,
        )
    for name in ("put.go", "txn_put.go"):
        path = tree / "tools/benchmark/cmd" / name
        text = path.read_text().replace('"encoding/binary"', "")
        path.write_text(
            re.sub(r"binary.PutVarint\((\w+), (.*)\)", r'copy(\1, fmt.Sprintf("%08d", \2))', text)
        )
    _build_go(BENCHMARK, "go.etcd.io/etcd/tools/benchmark")


def install_apiserver() -> Path:
    if found := shutil.which("kube-apiserver"):
        return Path(found)
    _own_cache()
    if not APISERVER.exists():
        call(
            "micromamba",
            "create",
            "-yq",
            "-c",
            "conda-forge",
            "-p",
            APISERVER.parents[1],
            KUBERNETES,
        )
    return APISERVER


def _unpack(packages: list[str]) -> None:
    """Unpack Debian's packages rather than install them: no root, and no system service."""
    simulate = ["apt-get", "-s", "-o", "Dir::State::status=/dev/null", "--no-install-recommends"]
    plan = call(*simulate, "install", *packages).splitlines()
    names = [line.split()[1] for line in plan if line.startswith("Inst ")]
    wanted = [n for n in names if n.startswith("golang-") or n.endswith("-java")]
    with tempfile.TemporaryDirectory(dir=CACHE) as downloads:
        call("apt-get", "-qq", "download", *wanted, cwd=Path(downloads))
        for package in Path(downloads).glob("*.deb"):
            call("dpkg-deb", "--extract", package, DEBIAN)


def _build_go(program: Path, source: object) -> None:
    call(
        *(DEBIAN / "usr/bin/go", "build", "-o", program, source),
        GO111MODULE="off",
        CGO_ENABLED="0",
        GOPATH=str(DEBIAN / "usr/share/gocode"),
        GOCACHE=str(CACHE / "go-build"),
    )


@contextmanager
def _fetched(kind: str, suite: str, *command: str) -> Iterator[Path]:
    """From the machine's own mirror, with package lists that are kept apart from the machine's."""
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise BenchError("apt knows of no Debian mirror; run `apt-get update`")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch)
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "none").mkdir()
        (folder / "sources").write_text(f"{kind} {mirrors[0]} {suite} main\n")
        apt = ["apt-get", "-qq", f"-oDir::State::lists={folder}/lists", f"-oDir::Cache={folder}"]
        apt += [
            f"-oDir::Etc::sourcelist={folder}/sources",
            f"-oDir::Etc::sourceparts={folder}/none",
        ]
        call(*apt, "update")
        call(*apt, *command, cwd=folder)
        yield folder
