"""ONNX's quantized operators: faults reported against other runtimes, refusals, and native code."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from bittrue import Error, InvalidInput, LimitExceeded, Tensor, Unsupported
from bittrue.api.run_op import prepare_op
from bittrue.native import jit
from bittrue.runtime.planning.stages import make_stages
from bittrue.runtime.thread_pool import WorkerPool
from support.case import assert_same
from support.cases.qlinear_cases import DTYPES, NodeCase, codes, make
from support.engines import ISAS, using

i8, u8, f32 = np.int8, np.uint8, np.float32
ONE = f32(1)


@pytest.mark.parametrize(
    ("op", "inputs", "dtype", "expected"),
    [
        # Ties go to even, and the zero point is added afterwards.
        ("QuantizeLinear", [f32([0.25, 0.75, 1.25, 1.75]), f32(0.5)], i8, [0, 2, 2, 4]),
        ("QuantizeLinear", [f32([0.25, 0.75, 1.25, 1.75]), f32(0.5), i8(1)], i8, [1, 3, 3, 5]),
        # The whole range is used, and nothing wraps.
        (
            "QuantizeLinear",
            [f32([-129, -128, 128, 3e9, np.inf]), ONE],
            i8,
            [-128, -128, 127, 127, 127],
        ),
        (
            "QLinearMatMul",
            [u8([[100]]), ONE, u8(0), u8([[100]]), ONE, u8(0), f32(0.2), u8(0)],
            u8,
            [[255]],
        ),
        (
            "QLinearSoftmax",
            [i8([127, -128, -128, -128]), f32(0.1), i8(0), f32(1 / 256), i8(-128)],
            i8,
            [127, -128, -128, -128],
        ),
        # Here the zero point is inside the rounding: apart, the three operators give 1, 3, 3.
        (
            "QLinearAdd",
            [u8([1, 3, 5]), ONE, u8(0), u8([0, 0, 0]), ONE, u8(0), f32(2), u8(1)],
            u8,
            [2, 2, 4],
        ),
        # Padding holds the zero point.
        (
            "ConvInteger",
            [np.full((1, 1, 2, 2), -127, i8), np.ones((1, 1, 3, 3), i8), i8(-128)],
            np.int32,
            [[[[4, 4], [4, 4]]]],
        ),
    ],
)
def test_reported_faults(op, inputs, dtype, expected):
    attributes = {"auto_pad": "SAME_UPPER"} if op == "ConvInteger" else {}
    assert NodeCase(op, inputs, [dtype], attributes).run()[0].tolist() == expected


@pytest.mark.parametrize("engine", ["reference", *ISAS])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(u8([[255, 255]]), i8([[127], [127]]), 64770), (i8([[-128, 127]]), u8([[255], [1]]), -32513)],
)
def test_pairs_of_products_do_not_saturate(engine, a, b, expected):
    with using(engine) as backend:
        assert NodeCase("MatMulInteger", [a, b], ["int32"]).run(backend)[0].item() == expected


def exact_product(a, b, a_zero_point, b_zero_point):
    return ((a.astype(np.int64) - a_zero_point) @ (b.astype(np.int64) - b_zero_point)).astype("i4")


def test_weights_of_one_shape_share_their_code():
    rng = np.random.default_rng(0)
    a, stages = codes(rng, "u1", (3, 21)), []
    with mock.patch.object(jit, "compile_source", wraps=jit.compile_source) as compiler:
        for _ in range(3):
            b, result = codes(rng, "i1", (21, 37)) >> 2, np.zeros((3, 37), np.int32)
            step = prepare_op("MatMulInteger", [Tensor(a), Tensor(b)], None, {}, None, "native")
            stages += make_stages([step], None)
            stages[-1][1].sized(()).run({2: result[None]}, 1, WorkerPool(1))
            assert_same(result, exact_product(a, b, 0, 0))
    assert compiler.call_count == 1


X, IMAGE = i8([[1, 2, 3], [4, 5, 6]]), np.ones((1, 2, 4, 4), i8)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "error", "message"),
    [
        ("QuantizeLinear", [f32(X), f32(0)], {}, InvalidInput, "finite and positive"),
        ("QuantizeLinear", [f32(X), ONE, u8(0)], {}, InvalidInput, "it must be int8, like output"),
        ("QuantizeLinear", [f32(X), f32([1, 2])], {}, InvalidInput, "2 values for the 3 channels"),
        ("QuantizeLinear", [f32(X), ONE], {"block_size": 2}, Unsupported, "block_size is 2"),
        ("QLinearSigmoid", [X, f32([1, 2, 3]), None, ONE], {}, Unsupported, "takes one value"),
        ("QLinearConcat", [ONE, i8(0), X, ONE], {"axis": 0}, InvalidInput, "each tensor needs"),
        ("QGemm", [X, ONE, None, X.T, ONE], {}, InvalidInput, "float32 without"),
        ("ConvInteger", [IMAGE, IMAGE], {"group": 2}, InvalidInput, "2 groups of 2"),
        ("ConvInteger", [IMAGE, IMAGE], {"strides": [1]}, InvalidInput, "'strides' has 1 values"),
        ("ConvInteger", [IMAGE[None], IMAGE[None]], {}, Unsupported, "3 spatial axes"),
        ("ConvInteger", [IMAGE, IMAGE], {"pads": [2**30] * 4}, LimitExceeded, "the limit is"),
        ("MatMulInteger", [X, X], {}, InvalidInput, "has rows of 3"),
    ],
)
def test_refusals(op, inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        NodeCase(op, inputs, ["int32" if "Integer" in op else "int8"], attributes).run()


@pytest.mark.parametrize("op", DTYPES)
def test_a_misshapen_operand_gives_a_result_or_an_error_of_ours(op):
    refused = 0
    for seed in range(2):
        case = make(op, seed, "uint8")
        for position, operand in enumerate(case.inputs):
            for shape in [(), (0,), (2,), (3, 0), (2, 2), (1, 0, 1), (1, 1, 1, 1), None]:
                inputs = list(case.inputs)
                is_omitted = shape is None or operand is None
                inputs[position] = None if is_omitted else np.ones(shape, operand.dtype)
                try:
                    replace(case, inputs=inputs).run()
                except Error:
                    refused += 1
    assert refused
