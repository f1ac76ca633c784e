"""Convolutions and matrix products, against LiteRT's reference kernels."""

from dataclasses import replace

import numpy as np
import pytest

import bittrue
from bittrue import Tensor
from bittrue.formats.tflite.writer import write_tflite
from support.case import (
    Case,
    assert_close,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    spec,
    tensor,
)
from support.cases.product_cases import DTYPES, make
from support.harness.guard_pages import guard_pages  # noqa: F401
from support.oracles import litert

FORMS = [(op, dtype) for op, dtypes in DTYPES.items() for dtype in dtypes]
NATIVE_FORMS = [form for form in FORMS if form != ("TransposeConv", "hybrid")]


@pytest.mark.parametrize(("op", "dtype"), FORMS)
def test_models_give_litert_results(op, dtype):
    for seed in range(12):
        case = make(op, seed, dtype)
        model = case.model()
        expected = litert.run(model, case.feeds)["output"]
        actual = bittrue.load(model, backend="reference").run(case.feeds)["output"]
        assert_same(actual, expected, case)


@pytest.mark.parametrize(("op", "dtype"), NATIVE_FORMS)
def test_every_engine_gives_litert_results(op, dtype):
    case = native_case(op, 20, dtype, **({"groups": 3} if op == "Conv2D" else {}))
    assert_every_engine_gives(case, litert.run_case(case))


def native_case(op, seed, dtype, **fixed):
    """A hybrid BatchMatMul is native with one constant matrix, and rows that lie whole."""
    if (op, dtype) != ("BatchMatMul", "hybrid"):
        return make(op, seed, dtype, **fixed)
    cases = (make(op, seed + 100 * n, dtype, batches=((3,), ())) for n in range(20))
    return next(case for case in cases if not case.attributes["adj_x"])


@pytest.mark.parametrize(
    ("op", "dtype"), [x for x in NATIVE_FORMS if x[1] in ("hybrid", "float32")]
)
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_every_engine_gives_the_floats_of_litert(op, dtype):
    for seed in range(8):
        case = native_case(op, seed, dtype)
        assert_every_engine_gives(case, litert.run_case(case))


@pytest.mark.parametrize("op", ["Conv2D", "FullyConnected"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "hybrid"])
def test_packed_int4_weights(op, dtype):
    for seed in range(4):
        case = make(op, seed, dtype, weight_bits=4)
        model = write_tflite(replace(case.graph(), int4_constants=frozenset({1})))
        actual = bittrue.load(model, backend="reference").run(case.feeds)["output"]
        assert_same(actual, litert.run(model, case.feeds)["output"], case)


@pytest.mark.parametrize(
    ("op", "shape", "weight_shape", "weight_type"),
    [
        ("FullyConnected", (2, 1201), (3, 1201), "int8"),
        ("DepthwiseConv2D", (2, 24, 25, 3), (1, 24, 25, 3), "int8"),
        ("BatchMatMul", (2, 1, 1201), (2, 1201, 3), "int8"),
        ("BatchMatMul", (2, 1, 1201), (2, 1201, 3), "int16"),
    ],
)
def test_sums_beyond_32_bits(op, shape, weight_shape, weight_type):
    values, lowest = np.full(shape, -32768), np.iinfo(weight_type).min
    values[1] = 32767
    inputs = [
        tensor(values, dtype="int16"),
        tensor(np.full(weight_shape, lowest), dtype=weight_type),
    ]
    if op != "BatchMatMul":
        inputs.append(tensor([5, -(2**31), 2**31], dtype="int64"))
    case = Case(op, inputs, spec(-2048.0 * lowest, dtype="int16"))
    expected = litert.run_case(case)
    assert 512 < np.abs(expected).min() <= np.abs(expected).max() < 32767
    assert_every_engine_gives(case, expected)


@pytest.mark.parametrize("profile", ["mnn", "mindspore", "one", "armnn"])
def test_other_profiles_refuse_groups(profile):
    with pytest.raises(bittrue.Unsupported, match="grouped convolution"):
        make("Conv2D", 0, "int8", groups=2).run(profile)


def test_hybrid_fully_connected_refuses_the_lowest_weight():
    case = make("FullyConnected", 0, "hybrid")
    values, weights = case.inputs[:2]
    lowest = Tensor(np.full_like(weights.data, -128), weights.quantization)
    with pytest.raises(bittrue.Unsupported, match="holds -128"):
        case.but(inputs=[values, lowest]).run()


@pytest.mark.parametrize("seed", range(6))
def test_conv_3d_equals_litert(seed):
    rng = np.random.default_rng(seed)
    shapes = (2, 6, 7, 8, 3), (*rng.integers(1, 4, 3), 3, 5), (5,)
    inputs = [Tensor(rng.normal(size=each).astype(np.float32)) for each in shapes]
    attributes = {name: rng.integers(1, 3, 3).tolist() for name in ("strides", "dilations")}
    attributes |= {
        "padding": ("SAME", "VALID")[seed % 2],
        "activation": ("NONE", "RELU6")[seed > 3],
    }
    case = Case("Conv3D", inputs[: 2 + (seed > 1)], bittrue.TensorSpec("float32"), attributes)
    assert_close(bittrue.load(case.model()).run(case.feeds)["output"], litert.run_case(case), 1e-5)


@pytest.mark.parametrize("adj_y", [False, True])
@pytest.mark.parametrize("leading", [(), (2,)])
def test_each_column_of_a_batch_mat_mul_equals_litert_with_that_scale(leading, adj_y):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-128, 128, (2, 9, 12)), rng.integers(-127, 128, (*leading, 12, 5))
    scales = rng.uniform(0.5, 2, 5)

    def product(columns):
        values = y[..., columns].swapaxes(-1, -2) if adj_y else y[..., columns]
        axis = None if len(scales[columns]) == 1 else y.ndim - 1 - adj_y
        inputs = [tensor(x, 1, 5), tensor(values, scales[columns], 0, axis=axis)]
        return Case("BatchMatMul", inputs, spec(500, -3), {"adj_y": adj_y})

    expected = np.concatenate([litert.run_case(product([n])) for n in range(5)], -1)
    assert_informative(expected)
    case = product(slice(None))
    assert_same(case.run(), expected)
    assert_same(bittrue.load(case.model(), backend="native").run(case.feeds)["output"], expected)
