"""Rotary embeddings: pairs of each head's values turn by an angle that depends on the position."""

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.attending import by_head, by_token, positions_along
from bittrue.formats.onnx.converters.indexing import joined, sliced_along
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import is_fixed


def rotated(builder: Builder, value: Value, cos: Value, sin: Value, is_interleaved: bool) -> Value:
    """`value` is [batch, head, token, size], and the factors are [batch, token, pair]."""
    apply, turned = builder.elementwise, 2 * cos.shape[-1]
    if not is_fixed(turned, value.shape[3]):
        raise Unsupported("the size of a head must be fixed")
    if turned > value.shape[3]:
        raise InvalidInput(f"a head has {value.shape[3]} values, so {turned} cannot be turned")
    cos, sin = (unsqueezed(builder, each, [1]) for each in (cos, sin))
    halves = (0, turned // 2, 1), (turned // 2, turned, 1)
    ranges = ((0, turned, 2), (1, turned, 2)) if is_interleaved else halves
    a, b = (sliced_along(builder, value, 3, *each) for each in ranges)
    first = apply("MultiplyAdd", a, cos, apply("Neg", apply("Mul", b, sin)))
    second = apply("MultiplyAdd", a, sin, apply("Mul", b, cos))
    pieces = [first, second]
    if is_interleaved:
        shape = builder.emit("Concatenation", builder.sizes(value, [0, 1, 2]), [turned])
        pieces = [builder.emit("Reshape", builder.emit("Pack", first, second, axis=4), shape)]
    if turned < value.shape[3]:
        pieces.append(sliced_along(builder, value, 3, turned, None))
    return joined(builder, pieces, 3) if pieces[1:] else pieces[0]


def _embedded(builder: Builder, node: SourceNode, inputs: Inputs, heads: int) -> Value:
    """From the value, two tables, and the positions to look up in them, if any."""
    value = inputs[0] if inputs[0].rank == 4 else by_head(builder, inputs[0], heads)
    pairs = (node.integer("rotary_embedding_dim", 0) or value.shape[3]) // 2
    cos, sin = (
        builder.emit("Gather", each, inputs[3]) if inputs.get(3) else each
        for each in (inputs[1], inputs[2])
    )
    if cos.shape[-1] < pairs:
        raise InvalidInput(f"the tables have {cos.shape[-1]} columns; they must have {pairs}")
    cos, sin = (sliced_along(builder, each, -1, 0, pairs) for each in (cos, sin))
    result = rotated(builder, value, cos, sin, bool(node.integer("interleaved", 0)))
    return result if inputs[0].rank == 4 else by_token(builder, result)


def _runtimes_own(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """One position stands for the first token's, and the tables may tell the size of a head."""
    node.require_default(scale=1.0, is_packed_batching=0)
    value, positions, cos, sin = inputs.all()
    if positions.rank < 2:
        tokens = positions_along(builder, value, value.rank - 2)
        positions = unsqueezed(builder, builder.elementwise("Add", tokens, positions), [0])
    heads = node.integer("num_heads", 0) or value.shape[-1] // (2 * cos.shape[-1])
    return _embedded(builder, node, Inputs([value, cos, sin, positions]), heads)


CONVERTERS: Converters = {
    "RotaryEmbedding": lambda b, node, x: _embedded(b, node, x, node.integer("num_heads", 0)),
    "com.microsoft.RotaryEmbedding": _runtimes_own,
}
