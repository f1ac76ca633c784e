"""The usual faults by name. Replies and stored vectors hold these names, so they never change."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str
    description: str


_SENTENCES = {
    "tie_rule": {
        "ties_away": "Halves are rounded away from zero.",
        "ties_even": "Halves are rounded to the even neighbour.",
        "ties_up": "Halves are rounded up, toward +infinity.",
        "ties_down": "Halves are rounded down, toward -infinity.",
        "ties_toward_zero": "Halves are rounded toward zero.",
        "zero_point_before_rounding": "The output's zero point is added before the rounding, "
        "which moves ties.",
    },
    "single_rounding": {
        "single_rounding": "The fixed-point product is rounded once, with halves going up, as in "
        "a build with TFLITE_SINGLE_ROUNDING.",
        "float_rescale": "The rescale is done in floating point and rounded once.",
    },
    "truncation": {
        "truncate_down": "The fraction is dropped by a plain shift or floor, with no rounding.",
        "truncate_toward_zero": "The fraction is dropped toward zero, as a cast or an integer "
        "division does, with no rounding.",
    },
    "wrapping": {
        "wrap": "Results beyond the output's datatype wrap around, where they should be clamped.",
    },
    "zero_padding": {
        "pad_with_zero": "The border is padded with the quantized value 0, where it should be the "
        "zero point or play no part.",
        "padding_counted": "Cells outside the image are counted in the window, as zeros.",
    },
    "per_tensor_scale": {
        "first_scale": "The first channel's scale is used for every channel.",
        "last_scale": "The last channel's scale is used for every channel.",
        "largest_scale": "The largest of the channels' scales is used for every channel.",
        "mean_scale": "The mean of the channels' scales is used for every channel.",
    },
    "saturation_16": {
        "saturating_total": "The finished sum or product is clamped to 16 bits before the rescale.",
        "saturating_steps": "The sum is kept in 16 bits, and saturates after each product.",
        "saturating_pairs": "Neighbouring products are added in pairs that saturate at 16 bits, "
        "as x86's pmaddubsw does.",
    },
    "plumbing": {
        "missing_bias": "The bias is not added.",
        "missing_input_offset": "The input's zero point is not subtracted.",
        "negated_input_offset": "The input's zero point is added, where it should be subtracted.",
        "padding_on_wrong_side": "The padding is on the wrong side of the image.",
        "multiplier_16_bits": "The fixed-point multiplier is cut to 16 bits.",
        "unwritten_channels": "The last channels are never written: they all hold one value.",
    },
}

FAULTS = {
    name: Fault(name, kind, description)
    for kind, sentences in _SENTENCES.items()
    for name, description in sentences.items()
}


def pair_of(first: str, second: str) -> Fault:
    description = f"{FAULTS[first].description} {FAULTS[second].description}"
    return Fault(f"{first}+{second}", "pair", description)
