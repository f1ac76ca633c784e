"""The engines that bittrue is timed beside, each through its Python call."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import bittrue
from bittrue.tensor import Array

Engine = Callable[[], list[Array]]

_FREE_SIZE = 128


def peer_name(path: Path) -> str:
    return "ONNX Runtime" if path.suffix == ".onnx" else "XNNPACK"


def peer(path: Path, inputs: dict[str, Array], threads: int = 1, *, exact: bool = False) -> Engine:
    """The format's own runtime as people use it, or with `exact` as the default profile has it."""
    return (_onnxruntime if path.suffix == ".onnx" else _litert)(path, inputs, threads, exact)


def random_inputs(model: bittrue.Model) -> dict[str, Array]:
    """One sample. Wide integers are indexes or masks, so they stay small."""
    rng, inputs = np.random.default_rng(0), {}
    for spec in model.inputs:
        sizes = zip(spec.shape or (), spec.shape_signature or (), strict=True)
        shape = [_FREE_SIZE if axis and free == -1 else n for axis, (n, free) in enumerate(sizes)]
        low, high = (0, 2) if spec.dtype in (np.int32, np.int64) else (-128, 128)
        inputs[spec.name] = rng.integers(low, high, shape).astype(spec.dtype)
    return inputs


def _litert(path: Path, inputs: dict[str, Array], threads: int, exact: bool) -> Engine:
    resolver = OpResolverType.BUILTIN_REF if exact else OpResolverType.AUTO
    interpreter = Interpreter(
        str(path), num_threads=threads, experimental_op_resolver_type=resolver
    )
    fed = [(each["index"], inputs[each["name"]]) for each in interpreter.get_input_details()]
    for index, values in fed:
        interpreter.resize_tensor_input(index, values.shape)
    interpreter.allocate_tensors()
    outputs = [each["index"] for each in interpreter.get_output_details()]

    def run() -> list[Array]:
        for index, values in fed:
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def _onnxruntime(path: Path, inputs: dict[str, Array], threads: int, exact: bool) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Without it, a CPU that lacks VNNI saturates pairs of products.
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        if not exact:
            raise
        # The option leaves int8 inputs without a kernel. Their matrix products do not saturate.
        return _onnxruntime(path, inputs, threads, exact=False)
    return lambda: list(session.run(None, inputs))
