"""Resize on the native backend, at fixed and free sizes, against a default session."""

from contextlib import nullcontext

import numpy as np
import pytest

import bittrue
from support.case import assert_close, assert_informative, assert_same
from support.free_sizes import only_compiled_code
from support.models.onnx_models import Net, quantized
from support.oracles import onnxruntime as oracle


def upsampling(sides, target, **attributes):
    net = Net(4)
    x = net.conv(net.input("x", (2, 3, *sides)), 3, 21, (1, 1))
    if target == "sizes":
        sizes = net.Concat(net.Shape(x, end=2), np.int64([7, 12]), axis=0)
        y = net.Resize(x, "", "", sizes, **attributes)
    else:
        y = net.Resize(x, "", np.float32([1, 1, *target]), **attributes)
    return net.model(net.conv(y, 21, 4, (1, 1)))


@pytest.mark.parametrize("form", ["float32", "QOperator"])
@pytest.mark.parametrize(
    ("target", "attributes"),
    [
        ((2, 2), {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ((1.5, 0.7), {"mode": "linear"}),
        ((1, 3), {"mode": "linear", "coordinate_transformation_mode": "align_corners"}),
        ("sizes", {"mode": "linear"}),
    ],
)
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_one_compilation_runs_every_size(target, attributes, form, tmp_path):
    source = upsampling((9, 8), target, **attributes)
    source = source if form == "float32" else quantized(source, tmp_path, form)
    # Bytes that keep their height are blended in float32, by the reference kernel.
    backend = "auto" if (form, target) == ("QOperator", (1, 3)) else "native"
    fixed = bittrue.load(source.SerializeToString(), backend=backend)
    for size, name in zip(source.graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True):
        size.dim_param = name
    del source.graph.value_info[:]
    source.graph.output[0].type.tensor_type.ClearField("shape")
    free = bittrue.load(source.SerializeToString(), backend=backend)
    for model, sides in ((fixed, (9, 8)), (free, (9, 8)), (free, (6, 3)), (free, (20, 33))):
        feeds = {"x": np.random.default_rng(0).normal(size=(2, 3, *sides)).astype(np.float32)}
        (expected,) = oracle.run(source, feeds).values()
        with only_compiled_code() if backend == "native" else nullcontext():
            (actual,) = model.run(feeds).values()
        assert_informative(expected)
        assert_close(actual, expected, 1e-6 * (form == "float32"))
    # With this height, `sizes` leaves it as it is, and the runtime blends bytes another way.
    feeds = {"x": np.random.default_rng(0).normal(size=(2, 3, 7, 5)).astype(np.float32)}
    (actual,), (expected,) = free.run(feeds).values(), oracle.run(source, feeds).values()
    assert_close(actual, expected, 1e-6 * (form == "float32"))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_along_the_last_axes_it_equals_the_reference_kernel(mode, dtype):
    image = np.random.default_rng(0).integers(-128, 128, (2, 5, 7)).astype(dtype)
    inputs = [bittrue.Tensor(image), bittrue.Tensor(np.int64([9, 4]))]
    arguments = "Interpolate", inputs, [bittrue.TensorSpec(dtype)], {"axes": [1, 2], "mode": mode}
    native, reference = (
        bittrue.run_op(*arguments, backend=x)[0].data for x in ("native", "reference")
    )
    assert_same(native, reference)
