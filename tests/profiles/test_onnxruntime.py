"""The onnxruntime profile and ONNX's quantized operators, against the real ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue.api.run_op import prepare_op, run_prepared
from bittrue.runtime.thread_pool import WorkerPool
from support.case import (
    Case,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    indexes,
    spec,
    tensor,
)
from support.cases.qlinear_cases import DTYPES, NodeCase, coded, codes, make, parameters
from support.oracles import onnxruntime

BYTES = ("int8", "uint8")
PROFILE = "onnxruntime"


def oracle(case):
    return onnxruntime.run_node(
        case.op, case.inputs, case.output_dtypes, case.attributes, case.varying
    )


def neutral(values, scale, zero_point, axis=None):
    return Tensor(values, Quantization(scale, zero_point, axis))


def neutral_spec(scale, zero_point):
    return TensorSpec(zero_point.dtype, Quantization(scale, zero_point))


def f32(value):
    return np.asarray(value, np.float32)


def nhwc(values):
    return np.moveaxis(values, 1, -1)


@pytest.mark.parametrize(("op", "dtype"), [(op, each) for op in DTYPES for each in DTYPES[op]])
def test_own_operators(op, dtype):
    outputs = []
    for seed in range(40):
        case = make(op, seed, dtype)
        expected = oracle(case)
        assert_same(case.run(), expected, case)
        outputs.append(expected[0].reshape(-1))
    assert_informative(np.concatenate([x for x in outputs if x.dtype == outputs[0].dtype]))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("length", "steps"), [(1, 255), (2, 1000), (12, 255), (1000, 100_000)])
def test_softmax_near_ties(dtype, length, steps):
    """It takes about a million values to tell the runtime's formula from its neighbours."""
    rng = np.random.default_rng(length)
    for scale in (0.002, 0.013, 0.11):
        source = [codes(rng, dtype, (300_000 // length, length)), f32(scale), np.zeros((), dtype)]
        output = [f32(1 / steps), np.asarray(np.iinfo(dtype).min, dtype)]
        case = NodeCase("QLinearSoftmax", [*source, *output], [dtype], {"axis": -1, "opset": 13})
        assert_same(case.run(), oracle(case), case)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_a_prepared_softmax_follows_the_length_of_its_rows(backend):
    values = codes(np.random.default_rng(0), "uint8", (3000, 1000))
    source, output = [f32(0.013), np.uint8(0)], [f32(1e-5), np.uint8(0)]
    inputs, outputs = [neutral(values[:1, :2], *source)], [neutral_spec(*output)]
    step = prepare_op("Softmax", inputs, outputs, {}, PROFILE, backend)
    longer = replace(step.call, inputs=(replace(step.call.input, shape=values.shape),))
    longer = replace(longer, inputs=(replace(longer.input, data=values),))
    step = replace(step, call=longer.with_output_shapes([values.shape]))
    result = run_prepared(step, WorkerPool(1))[0][0].data
    case = NodeCase(
        "QLinearSoftmax", [values, *source, *output], ["uint8"], {"axis": 1, "opset": 13}
    )
    assert_same([result], oracle(case))


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_results_beyond_int32_become_the_lowest_code(op):
    values = [np.int8([-100, 0, 1, 100]), f32(1), np.int8(0)]
    case = NodeCase(op, [*values, *values, f32(1e-8), np.int8(0)], ["int8"])
    (expected,) = oracle(case)
    assert expected.tolist()[2:] == [127, -128]
    assert_same(case.run(), [expected])


@pytest.mark.parametrize(
    "reals", [[0, 0], [], [1, np.nan, -2], [np.inf, 1, -1], [-np.inf, 1], [1e-45, 0], [3e38, -3e38]]
)
@pytest.mark.parametrize("backend", ["reference", "native"])
def test_degenerate_dynamic_ranges(reals, backend):
    case = NodeCase("DynamicQuantizeLinear", [f32(reals)], ["uint8", "float32", "uint8"])
    assert_same(case.run(backend), oracle(case))


def filters(rng, dtype, shape):
    """Weights with a scale and a zero point per channel, and the same values as int8."""
    signed = [codes(rng, "int8", shape), *parameters(rng, "int8", shape=shape[:1])]
    if dtype == "int8":
        return signed, signed
    return [x.view(np.uint8) ^ 128 if x.dtype == np.int8 else x for x in signed], signed


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("weight_dtype", BYTES)
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_convolutions_in_every_pairing(dtype, weight_dtype, groups):
    rng, depth = np.random.default_rng(groups), 6 // groups
    x, *of_x = coded(rng, dtype, (1, 6, 7, 9))
    (w, *of_w), signed = filters(rng, weight_dtype, (6, depth, 3, 3))
    of_y, bias = parameters(rng, dtype, 30), rng.integers(-9000, 9000, 6, np.int32)
    attributes = {"pads": [1, 0, 2, 1], "group": groups}
    (planes,) = oracle(
        NodeCase("QLinearConv", [x, *of_x, *signed, *of_y, bias], [dtype], attributes)
    )
    expected = nhwc(planes)
    assert_informative(expected)
    op, weights = "Conv2D", neutral(nhwc(w), *of_w, 0)
    if depth == 1:
        op, weights = "DepthwiseConv2D", neutral(np.moveaxis(w, 0, -1), *of_w, 3)
    inputs = [neutral(nhwc(x), *of_x), weights, Tensor(bias)]
    case = Case(op, inputs, neutral_spec(*of_y), {"padding": [[1, 2], [0, 1]]})
    assert_every_engine_gives(case, expected, PROFILE)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("weight_dtype", BYTES)
@pytest.mark.parametrize("is_float", [False, True])
def test_matrix_products_in_every_pairing(dtype, weight_dtype, is_float):
    rng = np.random.default_rng(0)
    left, ((w, *of_w), signed) = coded(rng, dtype, (5, 33)), filters(rng, weight_dtype, (19, 33))
    of_y = [] if is_float else parameters(rng, dtype, 30)
    output = TensorSpec("float32") if is_float else neutral_spec(*of_y)
    gemm = NodeCase("QGemm", [*left, *signed, None, *of_y], [output.dtype], {"transB": 1})
    (expected,) = oracle(gemm)
    for op, weights in (
        ("FullyConnected", neutral(w, *of_w, 0)),
        ("BatchMatMul", neutral(w.T, *of_w, 1)),
    ):
        assert_every_engine_gives(Case(op, [neutral(*left), weights], output), expected, PROFILE)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("op", "own", "attributes", "own_attributes", "size"),
    [
        ("Softmax", "QLinearSoftmax", {}, {"axis": -1, "opset": 13}, 0.03),
        ("Logistic", "QLinearSigmoid", {}, {}, 0.1),
        ("LeakyRelu", "QLinearLeakyRelu", {"alpha": 0.3}, {"alpha": 0.3}, 1),
        ("Quantize", "QLinearLeakyRelu", {}, {"alpha": 1.0}, 1),
        ("Mean", "QLinearGlobalAveragePool", {"keep_dims": True}, {"channels_last": 1}, 1),
        *(
            (
                "AveragePool2D",
                "QLinearAveragePool",
                {"filter_size": window, "padding": [[pad, 0], [0, pad]]},
                {"kernel_shape": window, "pads": [pad, 0, 0, pad], "channels_last": 1},
                1,
            )
            for window, pad in (([2, 3], 1), ([4, 5], 0))
        ),
    ],
)
def test_neutral_operators_of_one_input(dtype, op, own, attributes, own_attributes, size):
    rng = np.random.default_rng(1)
    source, of_y = coded(rng, dtype, (3, 4, 5, 70)), parameters(rng, dtype, size)
    (expected,) = oracle(NodeCase(own, [*source, *of_y], [dtype], own_attributes))
    assert_informative(expected)
    inputs = [neutral(*source), *[indexes([1, 2])] * (op == "Mean")]
    assert_every_engine_gives(Case(op, inputs, neutral_spec(*of_y), attributes), expected, PROFILE)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op", ["Add", "Mul", "Concatenation"])
def test_neutral_operators_of_two_inputs(dtype, op):
    rng = np.random.default_rng(2)
    a, b = (coded(rng, dtype, (30, 101)) for _ in range(2))
    of_y, joins = parameters(rng, dtype, 3), op == "Concatenation"
    if joins:
        own = NodeCase("QLinearConcat", [*of_y, *a, *b], [dtype], {"axis": 0}, (2,))
    else:
        own = NodeCase(f"QLinear{op}", [*a, *b, *of_y], [dtype])
    case = Case(op, [neutral(*a), neutral(*b)], neutral_spec(*of_y))
    assert_every_engine_gives(case, *oracle(own), PROFILE)


@pytest.mark.parametrize("dtype", [*BYTES, "int16"])
def test_neutral_conversions(dtype):
    own = make("QuantizeLinear", 0, dtype)
    reals, *of_quantized = own.inputs
    quantization = Quantization(*of_quantized, own.attributes.get("axis"))
    (quantized,) = oracle(own)
    case = Case("Quantize", [Tensor(reals)], TensorSpec(dtype, quantization))
    assert_every_engine_gives(case, quantized, PROFILE)
    back = NodeCase("DequantizeLinear", [quantized, *of_quantized], ["float32"], own.attributes)
    case = Case("Dequantize", [Tensor(quantized, quantization)], TensorSpec("float32"))
    assert_every_engine_gives(case, *oracle(back), PROFILE)


@pytest.mark.parametrize("dtype", BYTES)
def test_max_pool(dtype):
    image = codes(np.random.default_rng(0), dtype, (1, 5, 6, 7))
    (expected,) = oracle(NodeCase("MaxPool", [image], [dtype], {"kernel_shape": [2, 3]}))
    case = Case("MaxPool2D", [Tensor(nhwc(image))], TensorSpec(dtype), {"filter_size": [2, 3]})
    assert_every_engine_gives(case, nhwc(expected), PROFILE)


def test_an_activation_limit_is_rounded_to_even():
    """6 / 2.4 is 2.5 in float32."""
    inputs = [tensor([-9, 100]), tensor([0, 0])]
    case = Case("Add", inputs, spec(2.4, 1), {"activation": "RELU6"})
    clipped = NodeCase("QuantizeLinear", [f32([0, 6]), f32(2.4), np.int8(1)], ["int8"])
    assert_same([case.run(PROFILE)], oracle(clipped))


def test_the_profile_is_the_default_for_its_own_operators():
    inputs = [Tensor(np.int8([3])), Tensor(f32(0.5))]
    assert bittrue.run_op("DequantizeLinear", inputs)[0].data.tolist() == [1.5]
