"""Runs jobs on the real Arm NN. Debian builds its bindings for the system's Python only.

Usage: armnn_worker.py FOLDER COUNT. Job N is the arrays in N.npz, with the model N.tflite if there
is one, and otherwise a fake quantization. Its outputs go to N.out.npz.
"""

import ctypes
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pyarmnn as ann


def run_model(path, feeds):
    parser = ann.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(str(path))
    runtime = ann.IRuntime(ann.CreationOptions())
    optimized, _ = ann.Optimize(
        network, [ann.BackendId("CpuRef")], runtime.GetDeviceSpec(), ann.OptimizerOptions()
    )
    network_id, _ = runtime.LoadNetwork(optimized)
    inputs = ann.make_input_tensors(
        [parser.GetNetworkInputBindingInfo(0, name) for name in feeds], list(feeds.values())
    )
    names = parser.GetSubgraphOutputTensorNames(0)
    outputs = ann.make_output_tensors([parser.GetNetworkOutputBindingInfo(0, n) for n in names])
    runtime.EnqueueWorkload(network_id, inputs, outputs)
    arrays = ann.workload_tensors_to_ndarray(outputs)
    return {name: array.copy() for name, array in zip(names, arrays, strict=True)}


def fake_quantize(feeds):
    """No parser or binding makes this layer, so the backend's own function is called."""
    libraries = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
    backend = ctypes.CDLL(str(libraries / "armnn22/Arm_CpuRef_backend.so"))
    values = np.ascontiguousarray(feeds["input"], np.float32)
    codes = np.empty_like(values)
    backend._ZN5armnn16FakeQuantizationEPKfPfjff(
        ctypes.c_void_p(values.ctypes.data),
        ctypes.c_void_p(codes.ctypes.data),
        ctypes.c_uint32(values.size),
        ctypes.c_float(feeds["min"].item()),
        ctypes.c_float(feeds["max"].item()),
    )
    return {"output": codes}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for number in range(int(sys.argv[2])):
        model, feeds = folder / f"{number}.tflite", dict(np.load(folder / f"{number}.npz"))
        outputs = run_model(model, feeds) if model.exists() else fake_quantize(feeds)
        np.savez(folder / f"{number}.out.npz", **outputs)
