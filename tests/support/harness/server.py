"""Real servers on loopback, and the app in this process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from starlette.testclient import TestClient

from bittrue_service.http.app import create_app
from bittrue_service.service import Service
from bittrue_service.settings import Settings


def wait_for(condition, what, seconds=120):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


class Server:
    """`bittrue serve` in a process of its own, on a free port unless the arguments name one."""

    def __init__(self, *arguments, command=(sys.executable, "-m", "bittrue_service"), **options):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        environment = {**os.environ, "BITTRUE_PORT": "0", **options.pop("env", {})}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "serve", *map(str, arguments)], stderr=log, env=environment, **options
            )
        self.http = httpx.Client(timeout=120, trust_env=False)
        try:
            self.url = wait_for(self._announced_url, "the server to listen")
        except BaseException:
            self.close()
            raise
        self.address = self.url.removeprefix("http://")
        self.http.base_url = self.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def until_ready(self):
        wait_for(lambda: self.http.get("/v2/health/ready").status_code == 200, "readiness")
        return self

    def memory(self, field="VmRSS"):
        """In bytes. VmHWM is the peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024

    def close(self):
        self.http.close()
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def _announced_url(self):
        assert self.process.poll() is None, self._log.read_text()
        return next((line["url"] for line in self.log if "url" in line), None)


@contextmanager
def serving(models=None, **settings):
    """A client of the app in this process, once its models are loaded."""
    service = Service(Settings(models=models, **{"threads": 2, **settings}))
    with TestClient(create_app(service)) as client:
        client.service = service
        wait_for(lambda: service.repository.started, "start-up")
        yield client


def assert_refused(response, status, *fragments):
    assert response.status_code == status, response.text
    assert list(response.json()) == ["error"]
    error = response.json()["error"]
    message = error["message"] if response.url.path.startswith("/v1/") else error
    for fragment in fragments:
        assert fragment in message


def with_binary(document, *blobs):
    """Keywords for posting JSON that binary tensors follow."""
    text = json.dumps(document).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return {"content": text + b"".join(blobs), "headers": headers}


def split_binary(response):
    length = int(response.headers["Inference-Header-Content-Length"])
    return json.loads(response.content[:length]), response.content[length:]
