"""The gRPC part of the serving benchmark: bittrue, MLServer and KServe, with raw tensors."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2

import bittrue
from bittrue_service.wire.datatypes import NAMES
from contest import Entrant, Setup, compete, print_heading, ratio
from footprint import Verdict
from peers import oracle, random_inputs
from servers import HOST, Models, Server, bittrue_server, kserve, mlserver

_CLIENTS, _TARGET = 8, 1.5
# Without a pool of its own, a channel shares its connection with the others.
_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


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
                with _calling(server, request) as call:
                    answer = exact if setup.is_ours else call()
                entrants[setup] = Entrant(server, partial(_connect, server, request, answer))
            case = f"`{name}`, gRPC"
            verdicts.append(
                ratio(case, compete(case, entrants, _CLIENTS, rounds, seconds), _TARGET)
            )
    return verdicts


def _request(name: str, path: Path) -> tuple[bytes, bytes]:
    """The message, and the bytes of the first output as the profile's runtime gives them."""
    sample = random_inputs(bittrue.load(path, backend="reference"))
    message = service_pb2.ModelInferRequest(model_name=name)
    for key, values in sample.items():
        message.inputs.add(name=key, datatype=NAMES[values.dtype], shape=values.shape)
        message.raw_input_contents.append(values.tobytes())
    return message.SerializeToString(), oracle(path, sample)()[0].tobytes()


@contextmanager
def _calling(server: Server, request: bytes) -> Iterator[Callable[[], bytes]]:
    with grpc.insecure_channel(f"{HOST}:{server.grpc_port}", _OPTIONS) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")

        def call() -> bytes:
            content = infer(request, timeout=60, wait_for_ready=True)
            return bytes(service_pb2.ModelInferResponse.FromString(content).raw_output_contents[0])

        yield call


@contextmanager
def _connect(
    server: Server, request: bytes, answer: bytes, _number: int
) -> Iterator[Callable[[], bool]]:
    with _calling(server, request) as call:
        yield lambda: call() == answer
