"""A real S3 server, SeaweedFS, on loopback. It is told to report to nobody."""

import json
import shutil
import subprocess
import urllib.request
from pathlib import Path

from paxos.launch import spawn
from support.ports import free_address, split
from support.waiting import wait_until

WEED = shutil.which("weed")
KEY, SECRET, BUCKET = "test-key", "test-secret", "backups"
_SERVICES = ("master", "volume", "filer", "s3")


class S3Server:
    """`env` is what a client needs. With credentials given, it asks no other host for any."""

    def __init__(self, folder):
        self._folder = folder
        self._ports = {
            f"{service}.port{kind}": split(free_address())[1]
            for service in _SERVICES
            for kind in ("", ".grpc")
        }
        self.address = f"127.0.0.1:{self._ports['s3.port']}"
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
        }

    def __enter__(self):
        folder = self._folder
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        user["actions"] = ["Admin", "Read", "List", "Write"]
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [
            *(WEED, "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=0"),
            *("-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}={port}" for name, port in self._ports.items()),
        ]
        env = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # It waits 15 s to make a second volume.
        with (folder / "weed.log").open("ab") as log:
            self.process = spawn(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, env=env
            )
        try:
            wait_until(self._make_bucket, "the S3 server", 90)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        for service in _SERVICES:  # It has no option for where these go.
            port = self._ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def _make_bucket(self):
        """A bucket is a folder of the filer's, which needs no signature."""
        assert self.process.poll() is None, (self._folder / "weed.log").read_text()[-3000:]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{BUCKET}/"
        try:
            opener.open(f"http://{self.address}/status", timeout=10).close()
            opener.open(urllib.request.Request(url, method="POST"), timeout=10).close()
        except OSError:
            return False
        return True
