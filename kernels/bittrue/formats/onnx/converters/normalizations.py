"""The normalizations."""

from collections.abc import Sequence

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.reductions import reduced
from bittrue.formats.onnx.converters.shapes import flattened, reshaped, unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value, ending_in
from bittrue.sizes import same_shape


def _standardized(
    builder: Builder, node: SourceNode, value: Value, axes: Sequence[int]
) -> tuple[Value, Value, Value]:
    """The result, the mean and the standard deviation."""
    mean = reduced(builder, "Mean", value, axes)
    centered = builder.elementwise("Sub", value, mean)
    deviation = _root_mean_square(builder, node, centered, axes)
    return builder.elementwise("Div", centered, deviation), mean, deviation


def _root_mean_square(
    builder: Builder, node: SourceNode, value: Value, axes: Sequence[int]
) -> Value:
    apply = builder.elementwise
    mean_square = reduced(builder, "Mean", apply("Mul", value, value), axes)
    return apply("Sqrt", apply("Add", mean_square, node.real("epsilon", 1e-5)))


def _trailing_axes(node: SourceNode, value: Value) -> range:
    return range(value.axis(node.integer("axis", -1)), value.rank)


def _layer_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    node.require_default(stash_type=1)
    value, is_centered = inputs[0], node.op == "LayerNormalization"
    axes, epsilon = _trailing_axes(node, value), node.real("epsilon", 1e-5)
    factors = [inputs[1], *filter(None, [inputs.get(2)])]
    rows_shape = value.shape[axes[0] :]
    if all(same_shape(each.shape, rows_shape) for each in factors) and not any(node.outputs[1:]):
        rows = flattened(builder, value, axes[0]) if axes[1:] else value
        factors = [builder.emit("Reshape", each, [-1]) if axes[1:] else each for each in factors]
        rows = builder.emit(
            "LayerNormalization", rows, *factors, epsilon=epsilon, centered=is_centered
        )
        return [reshaped(builder, rows, builder.sizes(value)) if axes[1:] else rows]
    apply = builder.elementwise
    if not is_centered:
        size = _root_mean_square(builder, node, value, axes)
        return [apply("Mul", apply("Div", value, size), inputs[1])]
    unit, mean, deviation = _standardized(builder, node, value, axes)
    result = apply("Mul", unit, inputs[1])
    result = apply("Add", result, inputs[2]) if inputs.get(2) else result
    return [result, mean, *([apply("Div", 1, deviation)] if node.outputs[2:] else [])]


def _skip_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value | None]:
    """The operands are the input, the skip, the scale, a shift unless simplified, and a bias."""
    is_centered = "Simplified" not in node.op
    total = builder.elementwise("Add", inputs[0], inputs[1])
    if bias := inputs.get(4 if is_centered else 3):
        total = builder.elementwise("Add", total, bias)
    result = builder.emit(
        "LayerNormalization",
        total,
        inputs[2],
        inputs.get(3) if is_centered else None,
        epsilon=node.real("epsilon", 1e-12),
        centered=is_centered,
        sequential=True,
    )
    return [result, None, None, total]


def _by_channel(builder: Builder, value: Value, scale: Value, bias: Value) -> Value:
    scale, bias = (unsqueezed(builder, each, range(1, value.rank - 1)) for each in (scale, bias))
    return builder.elementwise("Add", builder.elementwise("Mul", value, scale), bias)


def _batch_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(training_mode=0, spatial=1)
    apply, (value, scale, bias, mean, variance) = builder.elementwise, inputs.all()
    deviation = apply("Sqrt", apply("Add", variance, node.real("epsilon", 1e-5)))
    gain = apply("Mul", apply("Div", 1, deviation), scale)
    return _by_channel(builder, value, gain, apply("Sub", bias, apply("Mul", mean, gain)))


def _instance_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    unit = _standardized(builder, node, inputs[0], range(2, inputs[0].rank))[0]
    return _by_channel(builder, unit, inputs[1], inputs[2])


def _group_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(stash_type=1)
    value, groups = inputs[0], node.integer("num_groups")
    shape = builder.emit("Concatenation", builder.sizes(value, [0]), [groups, -1])
    unit = _standardized(builder, node, reshaped(builder, value, shape), [2])[0]
    # Before opset 21, the scale and the bias have a value for each group.
    if node.opset < 21:
        return reshaped(
            builder, _by_channel(builder, unit, inputs[1], inputs[2]), builder.sizes(value)
        )
    return _by_channel(builder, reshaped(builder, unit, builder.sizes(value)), inputs[1], inputs[2])


def _local_response(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    size, order = node.integer("size"), ending_in(inputs[0], 1)
    # The neutral operator's window is centred.
    node.require_default(size=size | 1)
    result = builder.emit(
        "LocalResponseNormalization",
        builder.arranged(inputs[0], order),
        radius=size // 2,
        bias=node.real("bias", 1.0),
        alpha=node.real("alpha", 1e-4) / size,
        beta=node.real("beta", 0.75),
    )
    return result.standing_for(order)


CONVERTERS: Converters = {
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _layer_normalization,
    "SimplifiedLayerNormalization": _layer_normalization,
    "com.microsoft.SkipLayerNormalization": _skip_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_normalization,
    "BatchNormalization": _batch_normalization,
    "InstanceNormalization": _instance_normalization,
    "GroupNormalization": _group_normalization,
    "LRN": _local_response,
}
