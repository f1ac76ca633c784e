"""LiteRT's default interpreter: XNNPACK, and LiteRT's optimized kernels for what it declines."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bittrue.arithmetic import fixed_point, quantize
from bittrue.arithmetic.activation import even_quantized_limits, limited, quantized_limits
from bittrue.arithmetic.elementwise import float32, lookup
from bittrue.arithmetic.elementwise.float32_fma import Fma, FmaFunction
from bittrue.arithmetic.products.float_sum import FloatSum, xnnpack_order
from bittrue.arithmetic.products.hybrid import (
    Grid,
    HybridBlocks,
    HybridSteps,
    HybridSum,
    RowQuantizer,
    scaled_input_first,
)
from bittrue.arithmetic.profiles.litert.core import unless_sparse
from bittrue.arithmetic.profiles.litert.products import with_one_scale
from bittrue.arithmetic.profiles.litert_optimized import LITERT_OPTIMIZED
from bittrue.arithmetic.reduction import resize
from bittrue.arithmetic.rescale import float32_rounded, requantize
from bittrue.arithmetic.rounding import (
    clamp,
    fused_multiply_add,
    round_even,
    shift_right_upward,
    to_integer,
)
from bittrue.arithmetic.rules import (
    BYTES,
    INT8_BINARY,
    Elementwise,
    Formula,
    Integers,
    Pool,
    Profile,
    Reduce,
    Table,
    binary,
    overridden,
    unary,
    with_tolerance,
)
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

_MAX_RANK = 6
_RATIO_LIMIT = 256
_SUM_MULTIPLIER_BITS = 20


def _has_usual_rank(call: Call) -> bool:
    return all(len(each.shape) <= _MAX_RANK for each in call.inputs)


def _declined(call: Call) -> Any:
    """The rule of the kernel that LiteRT runs when XNNPACK leaves it the node."""
    keyed = call.inputs[: 1 if call.op in ("Mean", "Sum") else 2]
    return LITERT_OPTIMIZED.rules[call.op][*(x.dtype.name for x in (*keyed, call.output))]


def _or_declined(derive: Callable[[Call], Formula | None]) -> Elementwise:
    def either(call: Call) -> Formula:
        formula = derive(call) if _has_usual_rank(call) else None
        return formula or cast(Formula, _declined(call).derive(call))

    return Elementwise(either)


def _limited(ratio: Array) -> Array:
    if not np.all(ratio < _RATIO_LIMIT):
        raise Unsupported(
            f"the scales give a ratio of {np.max(ratio):g}; XNNPACK needs one below {_RATIO_LIMIT}"
        )
    return ratio


def _product_ratio(first: Array, second: Array, output: Array) -> Array:
    with np.errstate(over="ignore"):
        return _limited(fixed_point.float32_ratio(first, second, output))


def _input_ratios(call: Call) -> Array:
    with np.errstate(over="ignore"):
        return np.array([each.scale / call.output.scale for each in call.inputs], np.float32)


_IN_FLOAT32 = fixed_point.weighted_sum(_product_ratio, float32_rounded, even_quantized_limits)


def _weighted_sum(call: Call) -> Formula:
    """XNNPACK declines int8 weights that have a zero point."""
    weights = call.inputs[1]
    if (weights.dtype == np.int8 and weights.zero_points.any()) or not _has_usual_rank(call):
        return cast(Formula, _declined(call).derive(call))
    return _IN_FLOAT32.derive(call)


def _transposed(rule: Any) -> Any:
    """XNNPACK declines SAME padding with a stride above the filter size."""

    def derive(call: Call) -> Any:
        image, weights = call.inputs[:2]
        sizes = zip(call.attributes.strides, weights.shape[1:3], strict=True)
        if call.attributes.padding != "SAME" or all(stride <= size for stride, size in sizes):
            return rule.derive(call)
        datatypes = (x.dtype.name for x in (weights, image, call.output))
        return cast(Any, LITERT_OPTIMIZED.rules[call.op]["int32", *datatypes]).derive(call)

    return replace(rule, derive=derive)


def _sum(call: Call) -> Formula | None:
    """One fixed-point sum with one rounding."""
    first, second = call.inputs
    sign, ratios = 1 if call.op == "Add" else -1, _input_ratios(call)
    if ratios.min() < 2**-10 or ratios.max() >= _RATIO_LIMIT:
        return None
    bits = _SUM_MULTIPLIER_BITS + 1 - math.frexp(ratios.max())[1]
    weight_a, weight_b = round_even(np.ldexp(ratios, bits)).astype(np.int64).tolist()
    shift = Formula(lambda acc: shift_right_upward(acc, bits))
    to_output = requantize(shift, call.output.zero_point, even_quantized_limits(call))

    def combine(a: Array, b: Array) -> Array:
        term_a, term_b = fixed_point.centered(a, first), sign * fixed_point.centered(b, second)
        return to_output(weight_a * term_a + weight_b * term_b)

    return Formula(combine)


def _product(call: Call) -> Formula | None:
    scales = (np.asarray(each.scale) for each in (*call.inputs, call.output))
    with np.errstate(over="ignore"):
        if not 2**-16 <= fixed_point.float32_ratio(*scales) < _RATIO_LIMIT:
            return None
    return fixed_point.product(_product_ratio, float32_rounded, even_quantized_limits).derive(call)


def _pool_integers(call: Call) -> Integers:
    """XNNPACK declines a stride above the filter size, which changes how limits are rounded."""
    sizes = zip(call.attributes.strides, call.attributes.filter_size, strict=True)
    is_declined = any(stride > size for stride, size in sizes)
    return Integers((), (quantized_limits if is_declined else even_quantized_limits)(call))


def _largest_quantized(call: Call) -> Formula:
    low, high = _pool_integers(call).limits
    return Formula(lambda largest, _count: clamp(largest, low, high))


def _reduction(call: Call, count: int) -> Formula:
    """The stored integers are summed, and the input's zero point is folded into the output's."""
    if not call.inputs[1].size or not _has_usual_rank(call):
        return cast(Formula, _declined(call).derive(call, count))
    raw_offset = np.int64(count * call.input.zero_point).astype(np.int32)
    with np.errstate(all="ignore"):
        share = np.float32(1) / np.float32(count if call.op == "Mean" else 1)
        ratio = call.input.scale / call.output.scale * share
        offset = np.float32(call.output.zero_point) - np.float32(raw_offset) * ratio
    if not np.isfinite(offset):
        raise Unsupported(f"the scales give a ratio of {ratio:g}, which overflows float32")

    def scaled(acc: Array) -> Array:
        return round_even((acc + raw_offset).astype(np.float32) * ratio + offset)

    return requantize(Formula(scaled), 0, call.output.type_range)


def _tanh(call: Call, quantized: Array) -> Array:
    return _quantize_to_even(call, lookup.in_output_steps(call, quantized, lookup.nearest_tanh))


def _logistic(call: Call, quantized: Array) -> Array:
    def curve(value: Array) -> Array:
        power = np.exp(np.clip(value.astype(np.float64), -100, 100))
        return np.where(value < -100, 0, power / (1 + power)).astype(np.float32)

    return _quantize_to_even(call, lookup.in_output_steps(call, quantized, curve))


def _elu(call: Call, quantized: Array) -> Array:
    return _quantize_to_even(call, lookup.in_output_steps(call, quantized, float32.elu))


def _quantize_to_even(call: Call, steps: Array) -> Array:
    quantized = round_even(steps + np.float32(call.output.zero_point))
    return clamp(to_integer(quantized), *call.output.type_range)


def _leaky_relu(call: Call) -> Formula | None:
    (ratio,), alpha = _input_ratios(call), np.float32(call.attributes.alpha)
    with np.errstate(over="ignore"):
        sloped = ratio * alpha
    if not (2**-8 <= ratio <= 128 and -128 + 2**-8 <= sloped <= 128 and abs(sloped) >= 2**-8):
        return None
    above, below = _in_256ths(call, ratio), _in_256ths(call, sloped)
    return Formula(lambda x: np.where(fixed_point.centered(x, call.input) > 0, above(x), below(x)))


def _quantize(call: Call) -> Formula | None:
    output = call.output
    if output.scales.size > 1:
        return None
    with np.errstate(over="ignore"):
        inverse = np.float32(1) / output.scale
    to_output = requantize(float32_rounded(inverse), output.zero_point, output.type_range)
    # NaN gives the highest quantized value.
    return Formula(lambda value: to_output(np.where(np.isnan(value), np.float32(np.inf), value)))


def _requantize(call: Call) -> Formula | None:
    (ratio,) = _input_ratios(call)
    is_taken = call.input.dtype == call.output.dtype and 2**-8 <= ratio <= 2**7
    return _in_256ths(call, ratio) if is_taken else None


def _in_256ths(call: Call, ratio: Array) -> Formula:
    """The ratio keeps eight bits after the point."""
    multiplier = int(round_even(256 * ratio))
    rescale = Formula(lambda steps: shift_right_upward(steps * multiplier, 8))
    to_output = requantize(rescale, call.output.zero_point, call.output.type_range)
    return Formula(lambda quantized: to_output(fixed_point.centered(quantized, call.input)))


def _hard_swish(value: Array, fma: Fma = fused_multiply_add) -> Array:
    gate = fma(value, np.full_like(value, 1 / 6), np.full_like(value, 0.5))
    result: Array = value * limited(gate, 0, 1)
    return result


def _fit_row(low: Array, high: Array) -> Grid:
    """Each row gets a zero point, whatever the model says."""
    gain = np.where(low == high, np.float32(1), np.float32(255) / (high - low))
    lowest, highest = low * gain, high * gain
    zero = np.where((lowest - 128) + (highest + 127) > 0, -128 - lowest, 127 - highest)
    return Grid(gain, 1 / gain, clamp(to_integer(round_even(zero)), -128, 127))


def _as_bfloat16(scales: Array) -> Array:
    """To the nearest, with ties to even."""
    bits = scales.view(np.uint32)
    rounded: Array = (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32)
    return rounded


_QUANTIZE_ROWS = RowQuantizer(_fit_row, in_vectors=round_even, one_by_one=round_even)
_WEIGHTED_SUM = unless_sparse(replace(_IN_FLOAT32, derive=_weighted_sum, takes_groups=True))
_HYBRID_STEPS = HybridSteps(
    _QUANTIZE_ROWS, scaled_input_first, splits_pointwise=True, fuses_bias=True
)
_HYBRID_SUM = HybridSum(lambda _call: _HYBRID_STEPS, tolerance=1e-5)
_HYBRID = ("float32", "int8", "float32")
_LAYER = binary(_WEIGHTED_SUM) | binary(FloatSum(xnnpack_order, tolerance=1e-5), ["float32"])
# In float32, XNNPACK approximates these or sums in another order.
_INEXACT = "Sin Cos Sqrt Rsqrt Exp Log AveragePool2D"

_DELEGATED: Table = {
    **{op: {**_LAYER, _HYBRID: _HYBRID_SUM} for op in ("Conv2D", "FullyConnected")},
    "DepthwiseConv2D": _LAYER,
    "PackedMatMul": {
        ("float32", "float32"): HybridBlocks(_QUANTIZE_ROWS, _as_bfloat16, tolerance=1e-5)
    },
    "TransposeConv": {
        **{("int32", of, of, of): _transposed(_IN_FLOAT32) for of in BYTES},
        ("int32", "int8", "float32", "float32"): _transposed(_HYBRID_SUM),
    },
    "BatchMatMul": {INT8_BINARY: with_one_scale(_WEIGHTED_SUM), _HYBRID: _HYBRID_SUM},
    "Add": binary(_or_declined(_sum)),
    "Sub": binary(_or_declined(_sum)),
    "Mul": binary(_or_declined(_product)),
    "MaxPool2D": unary(Pool(_largest_quantized, integers=_pool_integers)),
    "Mean": unary(Reduce(_reduction)),
    "Sum": unary(Reduce(_reduction)),
    "ResizeBilinear": unary(resize.WITH_11_BIT_WEIGHTS),
    "Tanh": unary(_or_declined(lookup.tabulated(_tanh).derive)),
    "Logistic": unary(_or_declined(lookup.tabulated(_logistic).derive)),
    "HardSwish": unary(
        FmaFunction(lambda _call: Formula(_hard_swish), tolerance=2.0**-19), ["float32"]
    ),
    "Elu": unary(_or_declined(lookup.tabulated(_elu).derive), ["int8"]),
    "LeakyRelu": unary(_or_declined(_leaky_relu)),
    "Quantize": {
        **{("float32", to): _or_declined(_quantize) for to in BYTES},
        **{(of, to): _or_declined(_requantize) for of in BYTES for to in BYTES},
    },
    "Dequantize": {(of, "float32"): _or_declined(quantize.dequantize) for of in BYTES},
}

XNNPACK = Profile(
    name="xnnpack",
    follows="LiteRT's default interpreter, with the XNNPACK delegate",
    checked_against="LiteRT 2.4.1",
    rules=overridden(
        LITERT_OPTIMIZED.rules,
        with_tolerance(LITERT_OPTIMIZED.rules, _INEXACT.split(), 2.0**-19),
        with_tolerance(LITERT_OPTIMIZED.rules, ("Mean", "Sum"), 1e-5),
        _DELEGATED,
    ),
)

PROFILES = (XNNPACK,)
