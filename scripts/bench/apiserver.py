"""A real kube-apiserver on loopback, and a small client of it. The tests use this too."""

import http.client
import json
import secrets
import ssl
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from paxos.bench.scratch import free_addresses, wait_until
from paxos.formats.address import parse_address
from paxos.launch import spawn

MAPS = "/api/v1/namespaces/default/configmaps"
PATIENCE_S = 120.0


class ApiError(OSError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"Kubernetes answered {status}: {text[:300]}")
        self.status = status


class Apiserver:
    def __init__(self, folder: Path, program: object = "kube-apiserver") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._program = folder, str(program)
        self.process: subprocess.Popen[bytes] | None = None
        [self._address] = free_addresses(1)
        self._token = secrets.token_hex()
        self._local = threading.local()
        self._connections: list[http.client.HTTPSConnection] = []
        (folder / "tokens").write_text(f"{self._token},tester,1,system:masters\n")
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.pem").write_bytes(key)

    def start(self, urls: Sequence[str], *flags: str) -> None:
        """Returns once it is ready."""
        settings = {
            "etcd-servers": ",".join(urls),
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # The others refuse a loopback address.
            "secure-port": parse_address(self._address).port,
            "cert-dir": "certificates",
            "token-auth-file": "tokens",
            "service-account-issuer": "https://issuer.invalid",
            "service-account-key-file": "accounts.pem",
            "service-account-signing-key-file": "accounts.pem",
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        command = [self._program, *(f"--{name}={each}" for name, each in settings.items()), *flags]
        with (self.folder / "log").open("ab") as log:
            self.process = process = spawn(command, cwd=self.folder, stdout=log, stderr=log)

        def ready() -> bool:
            if process.poll() is not None:
                raise OSError(f"kube-apiserver has stopped: {self.log[-2000:]}")
            with suppress(OSError):
                return self.fetch("GET", "/readyz") == b"ok" and bool(
                    self.ask("GET", MAPS + "?limit=1")
                )
            return False

        wait_until(ready, "kube-apiserver to be ready", pause_s=0.1, limit_s=PATIENCE_S)

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        for connection in self._connections:
            connection.close()

    def _connect(self) -> http.client.HTTPSConnection:
        trust = ssl.create_default_context(cafile=self.folder / "certificates/apiserver.crt")
        return http.client.HTTPSConnection(self._address, timeout=PATIENCE_S, context=trust)

    def _open(self, connection: Any, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        answer = connection.getresponse()
        if answer.status >= 300:
            raise ApiError(answer.status, answer.read().decode())
        return answer

    def fetch(self, method: str, path: str, body: object = None) -> bytes:
        """Each thread keeps a connection."""
        if not hasattr(self._local, "connection"):
            self._local.connection = self._connect()
            self._connections.append(self._local.connection)
        try:
            return bytes(self._open(self._local.connection, method, path, body).read())
        except OSError:
            self._local.connection.close()  # The next request opens it again.
            raise

    def ask(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.fetch(method, path, body))

    def create(self, name: str, text: str = "") -> Any:
        return self.ask("POST", MAPS, {"metadata": {"name": name}, "data": {"text": text}})

    def listing(self, page: int = 0) -> list[Any]:
        items, rest = [], ""
        while True:
            answer = self.ask("GET", f"{MAPS}?limit={page}&continue={rest}")
            items += answer["items"]
            if not (rest := answer["metadata"].get("continue")):
                return items

    def version(self) -> int:
        return int(self.ask("GET", MAPS + "?limit=1")["metadata"]["resourceVersion"])

    def watch(self, after: int) -> Iterator[Any]:
        """As Kubernetes' own clients do, it carries on if the server ends the stream."""
        while True:
            with closing(self._connect()) as connection:
                for line in self._open(
                    connection, "GET", f"{MAPS}?watch=1&resourceVersion={after}"
                ):
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    after = int(event["object"]["metadata"]["resourceVersion"])
                    yield event
