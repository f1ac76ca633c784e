"""Products of float32 rows and dequantized constant weights, which here stay packed."""

from dataclasses import dataclass, replace

import numpy as np

from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.arithmetic.products.packed import pack
from bittrue.formats.onnx.narrow import NARROW, UNPACK
from bittrue.formats.onnx.rewrites.wiring import DEQUANTIZE, QUANTIZE, Folded, Wiring
from bittrue.formats.onnx.source import MadeUp, Name, Source, SourceNode, datatype
from bittrue.spill import kept_like
from bittrue.tensor import Array

# The first is made here. Its operands and attributes are those of the neutral operator, but the
# bias has the place that it has in the second.
PACKED_MATMUL, N_BITS = "bittrue.PackedMatMul", "com.microsoft.MatMulNBits"
BIAS = 5
_TAKE_A_BIAS = ("Gelu", "com.microsoft.Gelu", "com.microsoft.FastGelu")
# The runtime gives scales per tensor or per column to blocks of this size.
_DEFAULT_BLOCK = 32


@dataclass(frozen=True)
class _Weights:
    """A row for each column of the product. Values and zero points are raised to be unsigned."""

    values: Array
    scales: Array
    zero_points: Array
    bits: int
    block_size: int
    # As the file has them.
    stored: Array


def _unsigned(wiring: Wiring, name: Name) -> tuple[Array, int, int] | None:
    """A constant counted from its type's lowest value, its bits, and where that puts 0."""
    if narrow := wiring.writer(name, UNPACK):
        kind, shape = NARROW[narrow.integer("type")], tuple(narrow.integers("shape"))
        values = kind.values(wiring.constants[narrow.inputs[0]], shape)
        return (values - kind.lowest).astype(np.uint8), kind.bits, -kind.lowest
    if (data := wiring.constants.get(name)) is None or data.dtype not in (np.int8, np.uint8):
        return None
    zero = 128 if data.dtype == np.int8 else 0
    return data.view(np.uint8) ^ np.uint8(zero), 8, zero


def _weights(wiring: Wiring, stored: SourceNode, column_axis: int) -> _Weights | None:
    """None unless the scales are per tensor, per column, or per block of the depth."""
    scales, found = wiring.constants.get(stored.input(1)), _unsigned(wiring, stored.input(0))
    if not found or scales is None or scales.dtype not in (np.float16, np.float32):
        return None
    values, bits, zero = found
    given = _unsigned(wiring, stored.input(2)) if stored.input(2) else None
    offsets = given[0] if given else np.full(scales.shape, zero, np.uint8)
    if bool(given) != bool(stored.input(2)) or (given and given[1:] != found[1:]):
        return None
    stated = stored.integer("output_dtype", 0)
    if (
        values.ndim != 2
        or not values.size
        or (stated and datatype(stated, "its output") != scales.dtype)
    ):
        return None
    axis, block_size = stored.integer("axis", 1), stored.integer("block_size", 0)
    if column_axis:
        values, scales, offsets = values.T, scales.T, offsets.T
    columns, depth = values.shape
    if block_size:
        fits = axis in (1 - column_axis, -1 - column_axis) and 0 < block_size < 2 * depth + 256
        fits = fits and scales.shape == (columns, -(-depth // block_size))
    else:
        is_per_column = scales.shape == (columns,) and axis in (column_axis, column_axis - 2)
        fits = is_per_column or scales.shape in ((), (1,))
    if not fits or offsets.size != scales.size or (block_size and offsets.shape != scales.shape):
        return None
    if not block_size:
        scales, offsets = (
            np.broadcast_to(x.reshape(-1, 1), (columns, 1)) for x in (scales, offsets)
        )
    narrow = wiring.writer(stored.input(0), UNPACK)
    original = wiring.constants[(narrow or stored).inputs[0]]
    return _Weights(values, scales, offsets, bits, block_size, original)


def _packed(
    wiring: Wiring, node: SourceNode, weights: _Weights, key: Name, **options: int
) -> SourceNode:
    """Products whose weights have one `key` share the constants."""
    names = [MadeUp(key, each) for each in ("packed", "scales", "zero_points")]
    if names[0] not in wiring.constants:
        margin = -weights.values.shape[1] % (weights.block_size or 1)
        values = pack(np.pad(weights.values, ((0, 0), (0, margin))), weights.bits)
        made = values, weights.scales, weights.zero_points
        arrays = (kept_like(np.ascontiguousarray(each), weights.stored) for each in made)
        wiring.constants.update(zip(names, arrays, strict=True))
    is_default = (weights.zero_points == 2 ** (weights.bits - 1)).all()
    inputs = [node.inputs[0], *names[:2], "" if is_default else names[2], "", node.input(2)]
    options |= {"bits": weights.bits, "block_size": weights.block_size}
    return node.turned_into(PACKED_MATMUL, inputs, depth=weights.values.shape[1], **options)


def packed_weights(source: Source) -> set[Name]:
    """The dequantized tensors that products read in their packed form instead."""
    names = (node.inputs[1] for node in source.nodes if node.op == PACKED_MATMUL)
    keys = (name.after for name in names if isinstance(name, MadeUp))
    return {key.after for key in keys if isinstance(key, MadeUp)}


def _is_plain(wiring: Wiring, node: SourceNode) -> bool:
    """Whether it is a product with no factor, and at most a bias for each column."""
    if node.op not in ("MatMul", "Gemm"):
        return False
    if node.op == "MatMul":
        return len(node.inputs) == 2
    is_unscaled = node.real("alpha", 1.0) == 1 and not node.integer("transA", 0)
    if node.real("beta", 1.0) != 1 and node.input(2):
        return False
    weights, bias = (wiring.shape_of_constant(node.input(position)) for position in (1, 2))
    columns = weights[:1] if weights and node.integer("transB", 0) else (weights or ())[1:]
    return is_unscaled and (not node.input(2) or bias == columns)


def quantized_ahead(folded: Folded, wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """A product's float weights behind a pair of their own count as stored in bytes."""
    quantizer = wiring.writer(node.input(0), QUANTIZE) if node.op == DEQUANTIZE else None
    if not quantizer or quantizer.input(0) not in wiring.constants:
        return None
    is_for_product = any(each.op in ("MatMul", "Gemm") for each in wiring.readers[node.outputs[0]])
    if not is_for_product or quantizer.integer("output_dtype", 0) in NARROW:
        return None
    if (values := folded(node.inputs[0])) is None:
        return None
    # Its converter has checked the attributes.
    dict(quantizer.attributes)
    wiring.constants[name := MadeUp(node.inputs[0], "ahead")] = values
    return replace(node, inputs=[name, *node.inputs[1:]])


def n_bits(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """A default session makes a MatMulNBits that quantizes the rows too, at accuracy level 4."""
    stored = wiring.writer(node.input(1), DEQUANTIZE)
    if not stored or not _is_plain(wiring, node) or wiring.uses(node.inputs[1]) > 1:
        return None
    if wiring.is_clipped(node):
        return None
    rows = wiring.writer(node.input(0), DEQUANTIZE)
    if rows and (row_type := wiring.quantized_type(rows)) is not None and row_type.itemsize == 1:
        return None
    if node.op == "Gemm" and node.integer("transB", 0):
        return None
    if not (weights := _weights(wiring, stored, 1)):
        return None
    size, axis, scales = weights.block_size, stored.integer("axis", 1), stored.inputs[1]
    if size:
        fits = axis == 0 and _is_block_size(size)
    else:
        shape = wiring.constants[scales].shape
        fits = not shape or (axis == 1 and shape == weights.values.shape[:1])
    if not fits:
        return None
    weights = replace(weights, block_size=size or _DEFAULT_BLOCK)
    return _packed(wiring, node, weights, MadeUp(node.inputs[1], "n_bits"), accuracy_level=4)


def n_bits_bias(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """The bias joins the sums before their zero points come off, unless a GELU has taken it."""
    reader = wiring.only_reader(node.outputs[0])
    if node.op != "Add" or len(node.inputs) != 2 or (reader and reader.op in _TAKE_A_BIAS):
        return None
    for name, bias in (node.inputs, node.inputs[::-1]):
        product = wiring.writer(name, N_BITS) or wiring.writer(name, PACKED_MATMUL)
        if not product or product.input(BIAS) or wiring.uses(name) > 1:
            continue
        weights = wiring.shape_of_constant(product.input(1))
        if weights and wiring.shape_of_constant(bias) == weights[:1]:
            inputs = [*map(product.input, range(BIAS)), bias]
            return replace(product, inputs=inputs, outputs=node.outputs)
    return None


def unfused(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """The runtime dequantizes these weights in each run, and sums as for any two matrices."""
    name, column_axis = node.input(1), 1
    if (turn := wiring.writer(name, "Transpose")) and turn.integers("perm", [1, 0]) == [1, 0]:
        name, column_axis = turn.input(0), 0
    if not (stored := wiring.writer(name, DEQUANTIZE)) or not _is_plain(wiring, node):
        return None
    if node.op == "Gemm" and node.integer("transB", 0):
        column_axis = 1 - column_axis
    if not (weights := _weights(wiring, stored, column_axis)):
        return None
    key, block = MadeUp(name, f"axis{column_axis}"), depth_block((1, *weights.values.shape[::-1]))
    return _packed(wiring, node, weights, key, depth_block=block)


def looked_up(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """Only the rows that are picked from a table of 4-bit blocks are dequantized."""
    stored = wiring.writer(node.input(0), DEQUANTIZE) if node.op == "Gather" else None
    table = wiring.writer(stored.input(0), UNPACK) if stored else None
    if not (stored and table) or NARROW[table.integer("type")].bits != 4:
        return None
    size, scales = stored.integer("block_size", 0), wiring.constants.get(stored.input(1))
    is_constant = scales is not None and (
        not stored.input(2) or wiring.writer(stored.input(2), UNPACK)
    )
    if not is_constant or not _is_block_size(size) or stored.integer("output_dtype", 0):
        return None
    return node.turned_into(
        "com.microsoft.GatherBlockQuantized",
        [stored.inputs[0], node.input(1), *stored.inputs[1:]],
        type=table.integer("type"),
        block_size=size,
        gather_axis=node.integer("axis", 0),
        quantize_axis=stored.integer("axis", 1),
    )


def _is_block_size(size: int) -> bool:
    return size >= 16 and size.bit_count() == 1
