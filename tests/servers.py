"""Real kithrec servers on loopback."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx2

from tests.helpers import KITHREC
from tests.waiting import wait_until


class Server:
    """A server process with its own temporary directory, and the same port after a restart."""

    def __init__(self, *arguments, token="", port=0):
        self.arguments, self.port = [*map(str, arguments)], port
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._temporary_directory.name)
        self.log = self.directory / "log"
        self._environment = os.environ | {"KITHREC_TOKEN": token, "TMPDIR": str(self.directory)}
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.client = httpx2.Client(headers=headers, timeout=120)

    def spawn_process(self):
        """Start the process without waiting for it to listen."""
        with self.log.open("w") as log_file:
            self.process = subprocess.Popen(
                [*KITHREC, *self.arguments, "--port", str(self.port)],
                stderr=log_file,
                env=self._environment,
                start_new_session=True,
            )

    def start_process(self):
        self.spawn_process()

        def find_address_in_log():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"http://127\.0\.0\.1:(\d+)", self.log.read_text())

        match = wait_until(find_address_in_log, 200)
        self.address, self.port, self.client.base_url = match[0], int(match[1]), match[0]
        httpx2.get(f"{self.address}/v1/health", timeout=120).raise_for_status()
        return self

    def post(self, route, **body):
        return self.client.post(f"/v1/{route}", json=body)

    def request_items(self, route, **body):
        return [
            entry["item"] for entry in self.post(route, **body).raise_for_status().json()["items"]
        ]

    def read_metric(self, name):
        return float(
            re.search(rf"(?m)^kithrec_{name} (.*)", self.client.get("/v1/metrics").text)[1]
        )

    def kill_process(self):
        """Send SIGKILL to the server's whole process group."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop_process(self):
        self.process.terminate()
        self.process.wait(30)

    __enter__ = start_process

    def __exit__(self, *_):
        self.kill_process()
        self.client.close()
        self._temporary_directory.cleanup()
