"""Properties: whatever the shapes and scales, generated code equals the reference kernel."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, assert_same, indexes
from support.cases.random_cases import Draw
from support.engines import ISAS, using

seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=25, deadline=None, derandomize=True)
each_isa = pytest.mark.parametrize("isa", ISAS)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


paddings = st.sampled_from(["SAME", "VALID"]) | st.tuples(pairs(0, 4), pairs(0, 4))


def check(case, isa):
    try:
        expected = case.run()
    except (bittrue.InvalidInput, bittrue.Unsupported):
        assume(False)
    with using(isa) as backend:
        assert_same(case.run(backend=backend), expected, case)


@each_isa
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
@few
@given(
    seed=seeds,
    dtype=st.sampled_from(["int8", "uint8"]),
    size=pairs(1, 12),
    depths=pairs(1, 70),
    taps=pairs(1, 4),
    strides=pairs(1, 4),
    dilations=pairs(1, 3),
    padding=paddings,
    has_bias=st.booleans(),
)
@pytest.mark.slow
def test_convolution(
    isa, op, seed, dtype, size, depths, taps, strides, dilations, padding, has_bias
):
    depth, channels = depths
    channels = channels if op == "Conv2D" else depth * (1 + channels % 5 // 3)
    window = {"taps": taps, "strides": strides, "dilations": dilations, "padding": padding}
    shape = (1 + seed % 2, *size, depth)
    case = Draw(op, seed, dtype).case(depth=depth, channels=channels, shape=shape, **window)
    check(case.but(inputs=case.inputs[: 2 + has_bias]), isa)


@each_isa
@few
@given(seed=seeds, exponents=pairs(-45, 8), zero_point=st.integers(-128, 127))
@pytest.mark.slow
def test_ratios_of_every_size(isa, seed, exponents, zero_point):
    """Each bias sits at a step of its own channel's rescale, where a wrong offset would show."""
    rng = np.random.default_rng(seed)
    scales = 2.0 ** rng.uniform(min(exponents), max(exponents), 37)
    scales[::3] = 2.0 ** np.round(np.log2(scales[::3]))
    steps = (rng.integers(-128, 128, 37) - zero_point + 0.5) / np.float32(scales).astype(float)
    bias = np.clip(steps, -(2**31) + 9, 2**31 - 9).astype(np.int32)
    inputs = [
        Tensor(np.arange(-3, 4, dtype=np.int8).reshape(1, 1, 7, 1), Quantization(1)),
        Tensor(np.ones((37, 1, 1, 1), np.int8), Quantization(scales, axis=0)),
        Tensor(bias),
    ]
    check(Case("Conv2D", inputs, TensorSpec("int8", Quantization(1, zero_point))), isa)


@each_isa
@few
@given(
    op=st.sampled_from(["Add", "Sub", "Mul"]),
    exponents=st.tuples(*[st.floats(-12, 2)] * 3),
    zero_points=st.tuples(*[st.integers(-128, 127)] * 3),
    activation=st.sampled_from(["NONE", "RELU6"]),
)
def test_every_pair_of_codes(isa, op, exponents, zero_points, activation):
    a, b, y = (Quantization(2**e, z) for e, z in zip(exponents, zero_points, strict=True))
    codes = np.arange(-128, 128, dtype=np.int8)
    inputs = [Tensor(codes[:, None], a), Tensor(codes, b)]
    check(Case(op, inputs, TensorSpec("int8", y), {"activation": activation}), isa)


@each_isa
@few
@given(
    op=st.sampled_from(["AveragePool2D", "MaxPool2D"]),
    seed=seeds,
    filter_size=pairs(1, 9),
    strides=pairs(1, 5),
    padding=paddings,
)
def test_pooling(isa, op, seed, filter_size, strides, padding):
    check(Draw(op, seed).case(filter_size=filter_size, strides=strides, padding=padding), isa)


@each_isa
@few
@given(seed=seeds, shape=st.lists(st.integers(0, 5), max_size=5), data=st.data())
def test_odd_shapes(isa, seed, shape, data):
    """Scalars, empty tensors and high ranks."""
    draw, rank = Draw("Pad", seed), len(shape)
    first = draw.activations(tuple(shape))
    output = TensorSpec("int8", first.quantization)
    axes = data.draw(st.permutations(range(rank)))
    thin = Tensor(draw.codes([draw.pick((size, 1)) for size in shape]), first.quantization)
    cases = [
        Case("Transpose", [first, indexes(axes)], output),
        Case("Pad", [first, indexes(draw.rng.integers(0, 3, (rank, 2)))], output),
        Case("Mean", [first, indexes(axes[: rank // 2])], output),
        Case("Concatenation", [first, first], output, {"axis": -1}),
        Case("Sub", [thin, first], output),
        Case("Dequantize", [first], TensorSpec("float32")),
        Case("Softmax", [first], TensorSpec("int8", Quantization(1 / 256, -128))),
    ]
    check(data.draw(st.sampled_from(cases)), isa)
