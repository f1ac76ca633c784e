"""Weights of 2, 4 and 8 bits before float32 rows, against a default session."""

import ml_dtypes
import numpy as np
import pytest

import bittrue
from bittrue.formats.onnx.reader import read_onnx
from support.case import assert_close, assert_same
from support.engines import ISAS, using
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle

f32 = np.float32
# The depth ends inside a block and inside a step, and three columns are left over.
DEPTH, COLUMNS = 600, 23


def packed(values, bits):
    """Along the last axis, lowest bits first."""
    binary = values[..., None] >> np.arange(bits) & 1
    return np.packbits(binary.reshape(*values.shape[:-1], -1), -1, bitorder="little")


def n_bits(bits, block_size, level, zero_points="packed", groups=None, rows=(2, 3)):
    rng, blocks = np.random.default_rng(bits + block_size), -(-DEPTH // block_size)
    x = rng.normal(size=(*rows, DEPTH)).astype(f32)
    # A block of zeros, and one of ties.
    x[0, ..., :64], x[0, ..., 64:128] = 0, [127, *np.arange(-31, 32) + 0.5]
    offsets = rng.integers(0, 2**bits, (COLUMNS, blocks))
    operands = [
        x,
        packed(rng.integers(0, 2**bits, (COLUMNS, blocks, block_size)), bits),
        rng.normal(size=(COLUMNS, blocks)).astype(f32),
        {"packed": packed(offsets, bits), "float32": f32(offsets + 0.3), None: None}[zero_points],
        groups,
        rng.normal(0, 30, COLUMNS).astype(f32),
    ]
    options = {"bits": bits, "block_size": block_size, "accuracy_level": level}
    return oracle.one_node("MatMulNBits", operands, [f32], options | {"K": DEPTH, "N": COLUMNS})


@pytest.fixture(params=["reference", pytest.param("native", marks=pytest.mark.slow)])
def backend(request):
    return request.param


def check(model, feeds, is_exact=True, profile=None, backend="reference"):
    loaded = bittrue.load(model.SerializeToString(), profile, backend)
    session = (
        oracle.session(model, oracle.UNOPTIMIZED) if profile else oracle.default_session(model)
    )
    for actual, expected in zip(loaded.run(feeds).values(), session.run(None, feeds), strict=True):
        assert len(np.unique(expected)) > 10
        if is_exact and oracle.HAS_ONLY_AVX2:
            assert_same(actual, expected)
        else:
            np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())
    return loaded


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("block_size", [16, 32, 128])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(bits, block_size, level, backend):
    zero_points = None if block_size == 128 else "packed"
    is_exact = bits > 2 or level == 0 or block_size == 16
    check(*n_bits(bits, block_size, level, zero_points), is_exact, backend=backend)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("bits", "block_size"), [(2, 16), (4, 32), (8, 16), (8, 128)])
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_every_engine_at_any_number_of_rows(bits, block_size, level, isa):
    model, feeds = n_bits(bits, block_size, level, rows=(301,))
    expected = oracle.default_session(model).run(None, feeds)[0]
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    with using(isa) as backend:
        loaded = bittrue.load(model.SerializeToString(), backend=backend)
    tolerance = 0 if oracle.HAS_ONLY_AVX2 else 1e-5
    for rows in (1, 2, 3, 7, 49, 301):
        actual = loaded.run({"input0": feeds["input0"][-rows:]})["output0"]
        assert_close(actual, expected[-rows:], tolerance)


@pytest.mark.parametrize("level", [1, 2, 3])
def test_other_levels_are_float32(level):
    check(*n_bits(4, 64, level))


def test_float32_zero_points(backend):
    check(*n_bits(4, 32, 4, "float32"), backend=backend)


def test_scattered_blocks():
    groups = np.random.default_rng(0).permutation(np.arange(DEPTH, dtype=np.int32) // 32)
    check(*n_bits(4, 32, 0, "float32", groups), is_exact=False)


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 4])
def test_a_row_alone_gives_the_same(level):
    (many, feeds), (one, _) = n_bits(4, 32, level, rows=(3,)), n_bits(4, 32, level, rows=(3,))
    one.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    expected = bittrue.load(many.SerializeToString()).run(feeds)["output0"]
    alone = check(one, row := {"input0": feeds["input0"][1:2]}, is_exact=False, backend="auto")
    assert_same(alone.run(row)["output0"], expected[1:2])


def dequantized_product(dtype, block_size, form):
    net, is_transposed = Net(1), form in ("transB", "Transpose")
    limits, shape = ml_dtypes.iinfo(dtype), (DEPTH, COLUMNS)
    sizes = {0: (COLUMNS,), None: ()}.get(block_size) if not block_size else None
    sizes = (-(-DEPTH // block_size), COLUMNS) if sizes is None else sizes
    weights, offsets = (
        np.array(net.rng.integers(limits.min, limits.max + 1, each)).astype(dtype)
        for each in (shape, sizes)
    )
    operands = [weights, np.array(net.rng.normal(size=sizes), f32), offsets][: 2 + (form != "Add")]
    axis = int(bool(block_size) == is_transposed)
    operands = [each.T.copy() if is_transposed else each for each in operands]
    b = net.DequantizeLinear(*operands, axis=axis, block_size=block_size or 0)
    x, bias = net.input("x", ("rows", DEPTH)), net.random(COLUMNS)

    def stack():
        return net.Unsqueeze(x, np.int64([0]))

    y = {
        "Add": lambda: net.Add(net.MatMul(x, b), bias),
        "Gelu": lambda: net.Gelu(net.Add(net.MatMul(stack(), b), bias)),
        "stacked": lambda: net.Add(net.MatMul(stack(), b), bias),
        "Gemm": lambda: net.Gemm(x, b, bias),
        "transB": lambda: net.Gemm(x, b, bias, transB=1),
        "Transpose": lambda: net.MatMul(x, net.Transpose(b)),
        "shared": lambda: net.Mul(net.MatMul(x, b), net.MatMul(net.Abs(x), b)),
    }[form]()
    return net.model(y, opset=21), {"x": net.random(5, DEPTH)}


@pytest.mark.parametrize(
    ("dtype", "block_size", "form", "profile"),
    [
        (ml_dtypes.int4, 32, "Add", None),
        (ml_dtypes.uint4, 128, "Add", None),
        (ml_dtypes.int4, 32, "Gelu", None),
        (ml_dtypes.int4, 32, "stacked", None),
        (ml_dtypes.int4, 0, "Gemm", None),
        (ml_dtypes.uint4, None, "Gemm", None),
        (ml_dtypes.int4, 24, "Gemm", None),
        (ml_dtypes.int4, 32, "transB", None),
        (ml_dtypes.int4, 32, "shared", None),
        (ml_dtypes.int4, 32, "Add", "onnxruntime-unoptimized"),
        (np.int8, 0, "Add", None),
        (np.uint8, 64, "Gemm", None),
        (np.int8, 0, "Transpose", None),
        (np.uint8, None, "transB", None),
    ],
)
def test_dequantized_weights_stay_packed(dtype, block_size, form, profile, backend):
    model, feeds = dequantized_product(dtype, block_size, form)
    check(model, feeds, profile=profile, backend=backend)
    graph = read_onnx(model.SerializeToString())
    assert sum(each.nbytes for each in graph.constants.values()) < 1.5 * model.ByteSize()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("sizes", [(), (7,), (9, 2)])
def test_four_bit_activations(dtype, sizes):
    net = Net(2)
    scale = np.array(net.rng.choice([0.125, 0.25, 0.3], sizes), f32)
    parameters = scale, np.array(net.rng.integers(1, 7, sizes)).astype(dtype)
    options = {"block_size": 4} if sizes[1:] else {}
    values = net.QuantizeLinear(net.input("x", (9, 7)), *parameters, **options)
    model = net.model(net.DequantizeLinear(values, *parameters, **options), opset=21)
    check(model, {"x": (np.arange(63, dtype=f32).reshape(9, 7) - 31) / 8})


def test_weights_of_the_wrong_size_are_refused():
    model, _ = n_bits(4, 32, 0)
    next(each for each in model.graph.node[0].attribute if each.name == "N").i += 1
    with pytest.raises(bittrue.InvalidModel, match="304 values for each of 24 columns"):
        bittrue.load(model.SerializeToString())


def gathered_blocks(dtype, bits, axes, has_zero_points, real):
    rng, shape = np.random.default_rng(bits), [19, 17, 44]
    sizes = [-(-n // 16) if axis == axes[1] else n for axis, n in enumerate(shape)]
    lowest = -8 if dtype == ml_dtypes.int4 else 0
    table, offsets = (
        packed(each, bits) if dtype == np.uint8 else (each + lowest).astype(dtype)
        for each in (rng.integers(0, 2**bits, shape), rng.integers(0, 2**bits, sizes))
    )
    operands = [table, np.int64([[3, -1, 16], [0, 3, -17]]), rng.normal(size=sizes).astype(real)]
    options = {"bits": bits, "block_size": 16, "gather_axis": axes[0], "quantize_axis": axes[1]}
    return oracle.one_node(
        "GatherBlockQuantized", operands + [offsets] * has_zero_points, [real], options, [1]
    )


@pytest.mark.parametrize(
    ("dtype", "bits", "axes", "has_zero_points", "real"),
    [
        (np.uint8, 4, (0, 2), True, f32),
        (np.uint8, 2, (0, 2), False, f32),
        (np.uint8, 8, (0, 2), False, np.float16),
        (ml_dtypes.int4, 4, (0, 2), False, f32),
        (ml_dtypes.int4, 4, (1, 0), True, np.float16),
        (ml_dtypes.uint4, 4, (-1, 2), True, f32),
        (ml_dtypes.uint4, 4, (0, 1), False, f32),
    ],
)
def test_gathered_blocks(dtype, bits, axes, has_zero_points, real):
    model, feeds = gathered_blocks(dtype, bits, axes, has_zero_points, real)
    actual = bittrue.load(model.SerializeToString(), backend="reference").run(feeds)
    assert_same(actual["output0"], oracle.run(model, feeds)["output0"])
    graph = read_onnx(model.SerializeToString())
    assert sum(each.nbytes for each in graph.constants.values()) < 1.3 * model.ByteSize() + 4096


def test_a_dequantized_table_stays_packed():
    net = Net(3)
    table = net.rng.integers(-8, 8, (200, 64)).astype(ml_dtypes.int4)
    rows = net.DequantizeLinear(table, net.random(200, 2), block_size=32)
    model = net.model(net.Gather(rows, net.input("x", ("count",), "int64")), opset=21)
    check(model, {"x": np.int64([199, 0, -7])})
    constants = read_onnx(model.SerializeToString()).constants.values()
    assert sum(each.nbytes for each in constants) < 1.5 * model.ByteSize()
