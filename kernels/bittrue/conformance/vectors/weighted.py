"""Values and scales for weighted sums.

The quantized values come first, then a ratio that suits their sums, and last a bias that puts one
sum of each channel as close to a rounding boundary as an integer can be.
"""

import math
from contextlib import suppress

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.conformance.faults.site import Site
from bittrue.conformance.faults.sums import WeightedSum
from bittrue.conformance.vectors.draft import Draft, Part, any_values, distance_to_a_tie
from bittrue.conformance.vectors.weighted_shapes import SHAPERS
from bittrue.errors import Unsupported
from bittrue.tensor import Array

# The standard deviation of the results that a purpose wants, as a share of the output's range.
_SPREADS = {"saturation": 0.6, "activation_limits": 0.15}
_USUAL_SPREAD = 0.12
# With a ratio this large, many sums land on a tie or in the gap between two roundings.
_COARSE_RATIO = 0.3
# With one this small, a ratio that is off in its last float32 bit moves a boundary by whole units.
_FINE_RATIO = 2.0**-22


def build_weighted_sum(draft: Draft) -> None:
    source, weights = draft.input(draft.operator.main_input), draft.input(1)
    operands = zip(draft.operator.inputs, draft.inputs, strict=False)
    bias = next((part for slot, part in operands if slot.name == "bias"), None)
    draft.offer_activation()
    axis = SHAPERS[draft.operator.name](draft, source, weights, bias)
    channels = weights.sizes[axis] if 0 <= axis < len(weights.sizes) else 1
    if bias:
        draft.offer_shape(bias, (channels,))
    if source.is_coded and weights.is_coded:
        _in_integers(draft, source, weights, bias, axis, channels)
        return
    if weights.is_coded:
        weights.offer(scales=draft.any_scale() / 8, zero_points=0)
        weights.offer_values(draft.rng.integers(-127, 128, weights.sizes))
    for part in filter(None, (source, weights, bias)):
        any_values(draft, part)


def _in_integers(
    draft: Draft, source: Part, weights: Part, bias: Part | None, axis: int, channels: int
) -> None:
    output, purpose = draft.output, draft.purpose
    draft.offer_zero_point(source)
    if output.is_coded:
        draft.offer_zero_point(output)
    if weights.type == np.uint8:
        extreme = purpose == "zero_points"
        weights.offer(zero_points=draft.pick(0, 255) if extreme else draft.between(118, 138))
    weights.offer(zero_points=0)
    spread = _SPREADS.get(purpose, _USUAL_SPREAD) * 256**output.type.itemsize
    ratio = _COARSE_RATIO if purpose in ("ties", "double_rounding") else None
    if not any(each.scales is None for each in (source, weights, output)):
        ratio = source.scale * float(_scales(weights).mean()) / output.scale
    is_fine = purpose == "near_ties" and ratio is None and bool(bias and bias.data is None)
    is_fine = is_fine and output.is_coded and source.type.itemsize == 1
    depth = math.prod(weights.sizes) / max(channels, 1)
    # The sum of n products of two uniform values deviates by sqrt(n) / 3 times their reaches.
    product = 3 * spread / (ratio * math.sqrt(max(depth, 1))) if ratio else math.inf
    _offer_quantized(draft, source, weights, 3 if is_fine else product)
    sums = _sums(draft, source, weights, bias).reshape(-1, max(channels, 1))
    if bias and bias.data is not None and bias.data.size == channels:
        sums = sums + bias.data.reshape(-1)
    is_centered = bool(bias and bias.data is None and len(sums) > 1)
    offsets = sums - sums.mean(0) if is_centered else sums
    deviation = math.sqrt(np.square(offsets, dtype=float).sum() / max(sums.size, 1))
    wanted = _FINE_RATIO * draft.rng.uniform(1, 2) if is_fine else spread / max(deviation, 1)
    _offer_scales(
        draft, source, weights, min(wanted, 0.5) if output.is_coded else 1, axis, channels
    )
    if bias:
        products = np.float32(source.scale) * _scales(weights)
        if len(products) in (1, channels):
            _offer_bias(draft, bias, sums, products.astype(float) / output.scale, is_fine)
            bias.offer(scales=products, zero_points=0, axis=0)


def _candidates(channels: int) -> int:
    """How many values to choose each channel's from."""
    return min(32, 2**16 // max(channels, 1) + 1)


def _scales(part: Part) -> Array:
    return np.ones(1, np.float32) if part.scales is None else part.scales


def _offer_quantized(draft: Draft, source: Part, weights: Part, product: float) -> None:
    """`product` is that of the two operands' reaches about their zero points."""
    rng = draft.rng
    reach = min(math.sqrt(product), 256**weights.type.itemsize)
    reaches = max(min(product / max(reach, 1), 2**16), 1), max(reach, 1)
    for part, furthest in zip((source, weights), reaches, strict=True):
        low, high = part.range
        # TFLite's specification keeps -128 out of int8 weights.
        low = max(low + (part is weights and low < 0), part.zero_point - round(furthest))
        high = max(min(high, part.zero_point + round(furthest)), low)
        codes = rng.integers(low, high, part.sizes, endpoint=True)
        if product > 100:
            edges = rng.choice([low, high], part.sizes, p=[0.3, 0.7] if part is source else None)
            share = 0.8 if draft.purpose == "long_sums" else 0.05
            codes = np.where(rng.random(part.sizes) < share, edges, codes)
        part.offer_values(np.asarray(codes))


def _sums(draft: Draft, source: Part, weights: Part, bias: Part | None) -> Array:
    """Without the bias. They do not depend on the scales, so any will do."""
    trial = draft.copy()
    for original, part in zip(draft.inputs, trial.inputs, strict=True):
        if part and original is bias:
            part.data = np.zeros(part.sizes, np.int32)
        elif part and original in (source, weights):
            part.scales = np.ones_like(_scales(part))
    trial.output.scales = np.ones(1, np.float32) if trial.output.is_coded else None
    with suppress(Unsupported):
        call = trial.step("litert,onnxruntime").call
        if call.output.size:
            site = Site(draft.operator, call, Rule(), np.empty(0), np.ravel)
            return WeightedSum(site).total(np.arange(call.output.size))
    # Whatever is wrong with the call, its own profile will say so.
    return np.zeros(0, np.int64)


def _offer_scales(
    draft: Draft, source: Part, weights: Part, ratio: float, axis: int, channels: int
) -> None:
    output, rng, is_exact = draft.output, draft.rng, draft.purpose == "ties"
    if is_exact:
        ratio = 2.0 ** math.floor(math.log2(ratio))

    def usual() -> float:
        return 2.0 ** draft.between(-6, -3) if is_exact else draft.any_scale()

    if weights.scales is not None:
        typical = float(weights.scales.mean()) or 1.0
        if output.scales is not None:
            source.offer(scales=ratio * output.scale / typical)
        source.offer(scales=usual())
        if output.is_coded:
            output.offer(scales=source.scale * typical / ratio)
        return
    source.offer(scales=usual())
    if output.is_coded:
        output.offer(scales=draft.output_scale(usual()))
    count = channels if _is_per_channel(draft, weights) else 1
    if is_exact:
        variety = 2.0 ** -rng.integers(0, 2, count)
    elif draft.purpose == "channel_scales":
        variety = rng.permutation(np.geomspace(0.3, 1.2, count))
    else:
        variety = rng.uniform(0.7, 1, count)
    scales = (ratio * variety * output.scale / source.scale).astype(np.float32)
    if draft.purpose == "near_ties":
        # Some runtimes round the product of two scales to float32. Make that lose the most.
        nearby = scales * rng.uniform(0.99, 1.01, (_candidates(count), count)).astype(np.float32)
        lost = np.abs(nearby * np.float32(source.scale) / (nearby.astype(float) * source.scale) - 1)
        scales = nearby[lost.argmax(0), np.arange(count)]
    weights.offer(scales=scales, axis=axis)


def _is_per_channel(draft: Draft, weights: Part) -> bool:
    if weights.zero_points is not None and len(weights.zero_points) > 1:
        return True
    if weights.type != np.int8 or weights.zero_point:
        return False
    # Several runtimes take scales per channel only in convolutions.
    is_convolution = "Conv" in draft.operator.name
    return draft.dares(1 if draft.purpose == "channel_scales" else 0.7 * is_convolution)


def _offer_bias(draft: Draft, bias: Part, sums: Array, ratios: Array, is_fine: bool) -> None:
    output, rng, channels = draft.output, draft.rng, sums.shape[1]
    if not (output.is_coded and sums.size and math.prod(bias.sizes) == channels):
        any_values(draft, bias)
        return
    low, high = (each - output.zero_point for each in output.range)
    if draft.parsed.activation != "NONE":
        limit = {"RELU6": 6, "RELU1": 1}.get(draft.parsed.activation, math.inf)
        low, high = max(low, -20), int(min(high, 1.5 * limit / output.scale))
    margin = (high - low) * (0.02 if is_fine else 0.35)
    boundaries = (
        np.floor(rng.uniform(low + margin, high - margin, (_candidates(channels), channels))) + 0.5
    )
    totals = np.rint(boundaries / ratios)
    closest = np.nan_to_num(distance_to_a_tie(totals * ratios), nan=1).argmin(0)
    # The sum that gets there is a middling one, so that the others lie on both sides.
    values = totals[closest, np.arange(channels)] - np.sort(sums, 0)[len(sums) // 2]
    bias.offer_values(np.clip(np.nan_to_num(values), -(2**30), 2**30))
