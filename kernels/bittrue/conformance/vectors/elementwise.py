"""Values and scales for Add, Sub, Mul, Quantize and Dequantize.

Of many random candidates for each element, the one whose exact result lies nearest to a tie is
kept: that is where two ways of rounding part.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bittrue.conformance.vectors.draft import Draft, Part, any_values, distance_to_a_tie
from bittrue.tensor import Array, Shape

_CANDIDATES = 2**15
_OPERATIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Quantize": np.positive,
}


def build_elementwise(draft: Draft) -> None:
    inputs, output = [each for each in draft.inputs if each], draft.output
    draft.offer_activation()
    shape = _offer_shapes(draft, inputs)
    whole = [each for each in (*inputs, output) if each.type.kind in "iu"]
    coded = [each for each in whole if each.is_coded or each.scales is not None]
    if draft.operator.name in ("Quantize", "Dequantize"):
        coded = whole
    for part in coded:
        draft.offer_zero_point(part)
    if len(coded) == len(inputs) + 1:
        _offer_scales(draft, inputs)
        _offer_quantized(draft, inputs, shape)
        return
    for part in coded:
        _offer_channel_scales(draft, part, shape)
    if draft.operator.name == "Quantize" and output in coded:
        _offer_floats(draft, inputs[0])
    for part in inputs:
        any_values(draft, part)


def _offer_shapes(draft: Draft, inputs: Sequence[Part]) -> Shape:
    """Returns the output's."""
    parts = (draft.output, *inputs)
    made_up = [1, draft.between(3, 5), draft.between(4, 6), draft.between(9, 17)]
    for part in parts:
        if part.axis is not None and part.scales is not None and len(part.scales) > 1:
            made_up[part.axis] = len(part.scales)
    fixed = [each.shape for each in parts if each.shape is not None]
    shape = fixed[0] if fixed else tuple(made_up)
    draft.offer_shape(inputs[0], shape)
    if inputs[1:]:
        broadcasts = draft.purpose == "borders" and not fixed and draft.dares()
        draft.offer_shape(inputs[1], shape[-1:] if broadcasts else shape)
    try:
        shape = np.broadcast_shapes(*(each.sizes for each in inputs))
    except ValueError:
        # The operator's own check has the words for it.
        for part in inputs:
            any_values(draft, part)
    draft.limits.check_shape("the output", shape)
    return shape


def _offer_scales(draft: Draft, inputs: Sequence[Part]) -> None:
    """Each input's scale is a gain times the output's."""
    output, purpose, op = draft.output, draft.purpose, draft.operator.name
    if purpose == "ties":
        gains = [draft.pick(0.5, 0.25), draft.pick(0.5, 0.25, 1)]
    elif purpose == "near_ties":
        # Results that would be ties, had the scales not been rounded to float32.
        gains = [draft.pick(0.3, 0.7, 0.9, 5 / 6), draft.pick(0.1, 0.3, 0.7, 1 / 6)]
    else:
        low, high = (1.5, 3) if purpose == "saturation" else (0.2, 0.5)
        gains = list(draft.rng.uniform(low, high, 2))
    if op == "Mul":
        gains[1] = 1 / (draft.pick(2, 4) if purpose in ("ties", "double_rounding") else 64)
        gains[1] /= 256 ** (inputs[0].type.itemsize - 1) * (4 if purpose == "long_sums" else 1)
    if op == "Quantize":
        gains[0] *= 256.0 ** min(output.type.itemsize - min(inputs[0].type.itemsize, 2), 1)
    usual = 2.0 ** draft.between(-6, -3) if purpose == "ties" else draft.any_scale()
    if op == "Mul":
        first, second = inputs
        gain = gains[0] * gains[1]
        if first.scales is not None and second.scales is not None:
            output.offer(scales=first.scale * second.scale / gain)
        output.offer(scales=draft.output_scale(usual))
        if second.scales is None:
            first.offer(scales=usual)
        first.offer(scales=gain * output.scale / second.scale)
        second.offer(scales=gain * output.scale / first.scale)
        return
    for part, gain in zip(inputs, gains, strict=False):
        if part.scales is not None:
            output.offer(scales=part.scale / gain)
    output.offer(scales=draft.output_scale(usual))
    for part, gain in zip(inputs, gains, strict=False):
        part.offer(scales=gain * output.scale)


def _offer_quantized(draft: Draft, inputs: Sequence[Part], shape: Shape) -> None:
    output, rng = draft.output, draft.rng
    for part in inputs:
        if part.shape != shape:
            any_values(draft, part)
    count, pools = max(_CANDIDATES // max(math.prod(shape), 1), 2), []
    if all(each.data is not None for each in inputs):
        return
    for part in inputs:
        low, high = max(part.range[0], -(2**15)), min(part.range[1], 2**16 - 1)
        codes = rng.integers(low, high, (count, *shape), endpoint=True)
        if draft.operator.name == "Mul":
            # Most products of whole-range values would saturate.
            shrink = rng.choice([1, 1, 4, 16], codes.shape)
            codes = (codes - part.zero_point) // shrink + part.zero_point
        # The first candidate is taken unseen for some elements, so it holds the edges.
        edges = rng.choice([low, high, part.zero_point], shape)
        codes[0] = np.where(rng.random(shape) < 0.4, edges, codes[0])
        pools.append(codes if part.data is None else np.broadcast_to(part.data, codes.shape))
    reals = [(x.astype(float) - p.zero_point) * p.scale for x, p in zip(pools, inputs, strict=True)]
    steps = _OPERATIONS[draft.operator.name](*reals) / output.scale
    low, high = (each - output.zero_point for each in output.range)
    cost = np.round(distance_to_a_tie(steps), 4) + ((steps < low) | (steps > high))
    if draft.purpose == "double_rounding":
        # Just short of a tie, a first rounding can carry a value onto it.
        cost = np.abs(cost - 0.08)
    hunted = rng.random(shape) < (0.4 if draft.purpose in ("saturation", "long_sums") else 0.75)
    chosen = np.asarray(cost.argmin(0) * hunted)[None]
    for part, codes in zip(inputs, pools, strict=True):
        part.offer_values(np.take_along_axis(codes, chosen, 0))


def _offer_channel_scales(draft: Draft, part: Part, shape: Shape) -> None:
    scale = 2.0 ** draft.between(-6, -1) if draft.purpose == "ties" else draft.any_scale()
    count = 1 if part.zero_points is None else len(part.zero_points)
    if shape and (count > 1 or (draft.purpose == "channel_scales" and draft.dares())):
        if part.scales is None:
            part.offer(axis=len(shape) - 1)
        count = count if count > 1 else max(shape[part.axis or 0], 1)
        part.offer(scales=scale * draft.rng.permutation(np.geomspace(0.3, 3, count)))
    part.offer(scales=scale)


def _offer_floats(draft: Draft, source: Part) -> None:
    """Ties and the floats beside them. NaN and infinities have no result in some runtimes."""
    output, rng, shape = draft.output, draft.rng, source.sizes
    scales = np.array(output.scale, np.float32)
    if output.scales is not None and output.axis is not None and len(output.scales) > 1:
        axis = output.axis % max(len(shape), 1)
        if shape[axis:][:1] == output.scales.shape:
            scales = output.scales.reshape(-1, *[1] * (len(shape) - 1 - axis))
    low, high = (max(min(each, 2**16), -(2**16)) - output.zero_point for each in output.range)
    beyond = (high - low) * (0.7 if draft.purpose == "saturation" else 0.03)
    steps = rng.uniform(low - beyond, high + beyond, shape)
    steps = np.where(rng.random(shape) < 0.8, np.floor(steps) + 0.5, steps)
    special = [0.0, -0.0, 0.5, -0.5, low, high, low - 0.5, high + 0.5]
    steps = np.where(rng.random(shape) < 0.1, rng.choice(special, shape), steps)
    reals = steps.astype(np.float32) * scales
    nudged = np.nextafter(reals, rng.choice(np.array([-np.inf, np.inf], np.float32), shape))
    source.offer_values(np.where((rng.random(shape) < 0.4) & (reals != 0), nudged, reals))
