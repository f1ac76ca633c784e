"""Runs jobs on the real MNN or MindSpore Lite, with one thread. It must suit Python 3.7.

Usage: vendor_worker.py FOLDER COUNT. Job N is N.mnn or N.ms with the inputs in N.npz, and its
outputs go to N.out.npz. Never import `MNN.tools`: its converters upload usage data.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np


def run_mnn(path, feeds):
    """Besides the outputs, each int8 image that a kernel writes goes under `kernel:NAME`."""
    import MNN

    def keep(tensors, info):
        (tensor, *_), kind = tensors, info.getType()
        is_int8 = "INT8" in kind or tensor.getDataType() is None
        if is_int8 and "Raster" not in kind and len(tensor.getShape()) == 4:
            # These two have no AVX2 kernel, and so the portable layout.
            lanes = 4 if kind.startswith(("EltwiseInt8", "Interp")) else 8
            results["kernel:" + info.getName()] = _unpacked(tensor, lanes)
        return True

    interpreter, results = MNN.Interpreter(str(path)), {}
    session = interpreter.createSession({"numThread": 1})
    for name, values in feeds.items():
        tensor = interpreter.getSessionInput(session, name)
        layout = tensor.getDimensionType()
        tensor.copyFrom(MNN.Tensor(values.shape, MNN.Halide_Type_Float, values, layout))
    # On a session that failed to build, it would give zeros without raising.
    assert interpreter.runSessionWithCallBackInfo(session, lambda *_: True, keep) == 0
    for name, tensor in interpreter.getSessionOutputAll(session).items():
        host = MNN.Tensor(tensor.getShape(), tensor.getDataType(), tensor.getDimensionType())
        tensor.copyToHostTensor(host)
        results[name] = np.array(host.getNumpyData())
    return results


def _unpacked(tensor, lanes):
    """The bindings cannot copy int8. On x86 it lies in blocks of channels, 128 higher."""
    pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
    batch, channels, height, width = tensor.getShape()
    shape = -(-channels // lanes), batch, height, width, lanes
    raw = ctypes.string_at(pointer_of(tensor.getHost(), None), int(np.prod(shape)))
    blocks = (np.frombuffer(raw, np.uint8) ^ 128).view(np.int8).reshape(shape)
    return blocks.transpose(1, 0, 4, 2, 3).reshape(batch, -1, height, width)[:, :channels]


def run_mindspore(path, feeds):
    import mindspore_lite as lite

    context, model = lite.Context(), lite.Model()
    context.target = ["cpu"]
    context.cpu.thread_num = 1
    model.build_from_file(str(path), lite.ModelType.MINDIR_LITE, context)
    inputs = model.get_inputs()
    for tensor in inputs:
        tensor.set_data_from_numpy(feeds[tensor.name])
    return {each.name: each.get_data_to_numpy().copy() for each in model.predict(inputs)}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for number in range(int(sys.argv[2])):
        (model,) = folder.glob(f"{number}.m*")
        run = run_mnn if model.suffix == ".mnn" else run_mindspore
        np.savez(
            folder / f"{number}.out.npz", **run(model, dict(np.load(folder / f"{number}.npz")))
        )
