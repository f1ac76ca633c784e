"""Starts bittrue and its peers on loopback, and reads their use of CPU and memory (on Linux)."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
# Both peers use uvicorn's fast parser and loop, and orjson, where they find them.
_IN_BOTH = ("ai-edge-litert==2.4.1", "httptools", "orjson")
_PEERS = {
    # Its worker processes fail to start with a newer uvloop.
    "mlserver": ("mlserver==1.7.1", "uvloop==0.21.0"),
    "kserve": ("kserve==0.21.0", "uvloop"),
}
_HOSTS = Path(__file__).parent.absolute() / "hosts"
_QUIET = {"OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1", "OPENBLAS_NUM_THREADS": "1"}
_QUIET |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
_START_SECONDS = 180

Models = Mapping[str, Path]


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    grpc_port: int = 0

    def fetch(
        self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> bytes:
        """Over a new connection."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, dict(headers or {}))
            response = connection.getresponse()
            content = response.read()
        if response.status != 200:
            raise ConnectionError(f"{path} answered {response.status}: {content!r:.300}")
        return content

    def cpu_seconds(self) -> float:
        ticks = sum(int(fields[11]) + int(fields[12]) for _, fields in self._processes())
        return ticks / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident, or with VmHWM at the peak. Pages that processes share count in each."""
        return sum(megabytes_of(pid, field) for pid, _ in self._processes())

    def _processes(self) -> Iterator[tuple[int, list[str]]]:
        """Those of its process group, each with the fields of its stat file after its name."""
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int((fields := stat.read_text().rpartition(")")[2].split())[2]) == self.pid:
                    yield int(stat.parent.name), fields


def megabytes_of(pid: int, field: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024e-6


def install_peers(folder: Path) -> None:
    for name, requirements in _PEERS.items():
        wanted, stamp = [*requirements, *_IN_BOTH], folder / name / "installed.txt"
        if not stamp.exists() or stamp.read_text().split() != wanted:
            print(f"Installing {wanted[0]} in {folder / name}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
            pip: list[str | Path] = [folder / name / "bin/python", "-m", "pip", "install", "-q"]
            subprocess.run([*pip, *wanted], check=True, stdout=sys.stderr)
            stamp.write_text("\n".join(wanted))


@contextmanager
def bittrue_server(models: Models, *flags: str, grpc: bool = False) -> Iterator[Server]:
    """With no models, it serves the demo."""
    with tempfile.TemporaryDirectory() as folder:
        for name, path in models.items():
            Path(folder, name + path.suffix).symlink_to(path.absolute())
        port, command = _free_port(), [sys.executable, "-m", "bittrue_service", "serve"]
        command += [*([folder] if models else []), f"--host={HOST}", f"--port={port}", *flags]
        grpc_port = _free_port() if grpc else 0
        command += [f"--grpc-port={grpc_port}"] * grpc
        with _running(command, port, models, grpc_port) as server:
            yield server


@contextmanager
def mlserver(peers: Path, models: Models, processes: int, threads: int) -> Iterator[Server]:
    """`processes` are its inference workers, beside the one that speaks HTTP."""
    port, grpc_port = _free_port(), _free_port()
    settings = {"host": HOST, "http_port": port, "grpc_port": grpc_port, "debug": False}
    settings |= {"parallel_workers": processes, "metrics_endpoint": None, "gzip_enabled": False}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        for name, path in models.items():
            model = {"name": name, "implementation": "in_mlserver.Model"}
            Path(folder, name).mkdir()
            Path(folder, name, "model-settings.json").write_text(
                json.dumps(model | {"parameters": {"uri": str(path.absolute())}})
            )
        command = [str(peers.absolute() / "mlserver/bin/mlserver"), "start", folder]
        variables = {"THREADS": str(threads), "PYTHONPATH": str(_HOSTS)}
        with _running(command, port, models, grpc_port, **variables) as server:
            yield server


def kserve(
    peers: Path, models: Models, processes: int, threads: int, grpc: bool = False
) -> AbstractContextManager[Server]:
    port, grpc_port = _free_port(), _free_port()
    command = [str(peers.absolute() / "kserve/bin/python"), str(_HOSTS / "in_kserve.py")]
    command += [f"--http_port={port}", f"--workers={max(processes, 1)}", "--event-loop=uvloop"]
    command += [f"--enable_grpc={str(grpc).lower()}", f"--grpc_port={grpc_port}"]
    command += ["--enable_latency_logging=false"]
    paths = json.dumps({name: str(path.absolute()) for name, path in models.items()})
    return _running(command, port, models, grpc_port, THREADS=str(threads), MODELS=paths)


def fastapi_app(model: Path, threads_a_run: int) -> AbstractContextManager[Server]:
    """0 threads leaves their number to ONNX Runtime."""
    port, command = _free_port(), [sys.executable, "-m", "uvicorn", "in_fastapi:app"]
    command += [f"--app-dir={_HOSTS}", f"--host={HOST}", f"--port={port}", "--log-level=warning"]
    return _running(command, port, {}, 0, THREADS=str(threads_a_run), MODEL=str(model))


@contextmanager
def _running(
    command: Sequence[str], port: int, models: Models, grpc_port: int, **variables: str
) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        environment = {**os.environ, **_QUIET, **variables}
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, cwd=folder, start_new_session=True
        )
        try:
            server = Server(port, process.pid, grpc_port)
            give_up = time.monotonic() + _START_SECONDS
            while not _is_ready(server, models):
                if process.poll() is not None or time.monotonic() > give_up:
                    said = Path(log.name).read_text()[-2000:]
                    raise SystemExit(f"{' '.join(command)} did not become ready:\n{said}")
                time.sleep(0.1)
            yield server
        finally:
            # The group holds just what this started.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(server: Server, models: Models) -> bool:
    with suppress(OSError):
        for path in ("/v2/health/ready", *(f"/v2/models/{name}/ready" for name in models)):
            server.fetch(path)
        return True
    return False


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])
