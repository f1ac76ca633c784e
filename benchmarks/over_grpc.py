"""The gRPC part of the serving benchmark: bittrue, MLServer and KServe, with raw tensors."""

import re
import shutil
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

import bittrue
from bittrue_service.wire.datatypes import NAMES
from contest import Setup, compete, print_heading, ratio
from footprint import Verdict
from peers import oracle, random_inputs
from servers import HOST, Models, Server, bittrue_server, kserve, mlserver
from traffic import Outcome

_CLIENTS, _TARGET = 8, 1.5
_METHOD = "/inference.GRPCInferenceService/ModelInfer"
# Before each gRPC message: whether it is compressed, and its length.
_PREFIX = struct.Struct(">?I")


def require_h2load() -> None:
    """grpcio's own client would take nearly half the CPU time that a small model's server does."""
    if not shutil.which("h2load"):
        raise SystemExit("this needs the program h2load: apt-get install nghttp2-client")


def run(models: Models, peers: Path, cpus: int, rounds: int, seconds: int) -> list[Verdict]:
    threads, processes, verdicts = f"{cpus} threads", f"{cpus} processes", []
    flags = "--log-level=warning", f"--threads={cpus}"
    starts = {
        Setup("bittrue", threads): bittrue_server(models, *flags, grpc=True),
        Setup("bittrue", processes): bittrue_server(
            models, *flags, f"--processes={cpus}", grpc=True
        ),
        Setup("MLServer", "inline"): mlserver(peers, models, 0, 0),
        Setup("MLServer", threads): mlserver(peers, models, 0, cpus),
        Setup("MLServer", processes): mlserver(peers, models, cpus, 0),
        # Its further processes serve HTTP only.
        Setup("KServe", "inline"): kserve(peers, models, 0, 0, grpc=True),
        Setup("KServe", threads): kserve(peers, models, 0, cpus, grpc=True),
    }
    with ExitStack() as stack:
        servers = {setup: stack.enter_context(start) for setup, start in starts.items()}
        print_heading()
        for name, path in models.items():
            request, exact = _request(name, path)
            entrants = {}
            for setup, server in servers.items():
                # A peer is held to its own first answer, which need not be the exact one.
                answer = exact if setup.is_ours else _call(server, request)[0]
                entrants[setup] = partial(_turn, server, request, answer)
            case = f"`{name}`, gRPC"
            verdicts.append(ratio(case, compete(case, entrants, rounds, seconds), _TARGET))
    return verdicts


def _request(name: str, path: Path) -> tuple[bytes, bytes]:
    """The message, and the bytes of the first output as the profile's runtime gives them."""
    sample = random_inputs(bittrue.load(path, backend="reference"))
    message = service_pb2.ModelInferRequest(model_name=name)
    for key, values in sample.items():
        message.inputs.add(name=key, datatype=NAMES[values.dtype], shape=values.shape)
        message.raw_input_contents.append(values.tobytes())
    return message.SerializeToString(), oracle(path, sample)()[0].tobytes()


def _call(server: Server, request: bytes) -> tuple[bytes, int]:
    """The first output, and the size of the whole reply."""
    address, options = f"{HOST}:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        reply = channel.unary_unary(_METHOD)(request, timeout=60, wait_for_ready=True)
    return service_pb2.ModelInferResponse.FromString(reply).raw_output_contents[0], len(reply)


def _turn(server: Server, request: bytes, answer: bytes, seconds: float) -> Outcome:
    """h2load reads no replies. A failed call has no body, so their bytes are counted, and one
    reply is checked in full after each turn."""
    command = ["h2load", f"-c{_CLIENTS}", "-m1", f"--duration={seconds * 1000:.0f}ms"]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    with tempfile.TemporaryDirectory() as folder:
        body, log = Path(folder, "body"), Path(folder, "log")
        body.write_bytes(_PREFIX.pack(False, len(request)) + request)
        command += [f"--data={body}", f"--log-file={log}"]
        command += [f"http://{HOST}:{server.grpc_port}{_METHOD}"]
        before = server.cpu_seconds()
        ran = subprocess.run(command, capture_output=True, check=True, text=True, timeout=120)
        cpu_seconds = server.cpu_seconds() - before
        microseconds = [int(line.split()[2]) for line in log.read_text().splitlines()]
    output, size = _call(server, request)
    (received,) = re.findall(r"\((\d+)\) data", ran.stdout)
    calls = len(microseconds)
    right = min(int(received) // (_PREFIX.size + size), calls) if output == answer else 0
    p99 = float(np.percentile(microseconds or [0], 99)) / 1e3
    return Outcome(right, 0, calls - right, seconds, p99, cpu_seconds)
