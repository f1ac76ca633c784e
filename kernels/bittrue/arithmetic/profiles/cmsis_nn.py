"""TFLite Micro built with CMSIS-NN. What CMSIS-NN has no kernel for stays TFLite Micro's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.fixed_point import Rescale, float64_ratio
from bittrue.arithmetic.products.weighted_sum import asks_for_64_bits, int16_sum, short_rounded
from bittrue.arithmetic.profiles.litert.products import with_one_scale
from bittrue.arithmetic.profiles.tflite_micro import TFLITE_MICRO
from bittrue.arithmetic.recurrent.micro_cells import Library, integer_cells
from bittrue.arithmetic.reduction.softmax import int16_softmax
from bittrue.arithmetic.rescale import double_rounded, single_rounded
from bittrue.arithmetic.rules import (
    INT8_BINARY,
    Datatypes,
    Elementwise,
    Formula,
    Profile,
    Rule,
    Table,
    binary,
    overridden,
)
from bittrue.call import Call

_INTEGERS = ("int8", "int16")


def _profile(name: str, follows: str, rescale: Rescale) -> Profile:
    """`rescale` is `arm_nn_requantize`. 64-bit sums have a rescale of their own."""
    weighted = fixed_point.weighted_sum(float64_ratio, rescale)
    convolution = {
        INT8_BINARY: weighted,
        ("int16", "int8", "int16"): int16_sum(
            float64_ratio, rescale, short_rounded, asks_for_64_bits
        ),
    }
    kernels: Table = {
        "Conv2D": {key: replace(rule, takes_groups=True) for key, rule in convolution.items()},
        "DepthwiseConv2D": {INT8_BINARY: weighted},
        "FullyConnected": {INT8_BINARY: weighted},
        "TransposeConv": {("int32", *INT8_BINARY): replace(weighted, takes_stored_shape=True)},
        "BatchMatMul": {INT8_BINARY: with_one_scale(weighted)},
        "Add": binary(fixed_point.without_gain(fixed_point.aligned_sum(1, rescale)), _INTEGERS),
        "Mul": binary(fixed_point.product(float64_ratio, rescale), _INTEGERS),
        "Softmax": {("int16", "int16"): int16_softmax(rescale)},
    }
    for op in ("Add", "Mul"):
        kernels = overridden(kernels, {op: _unless_broadcast(op, kernels[op])})
    rules = overridden(TFLITE_MICRO.rules, kernels, integer_cells(Library(rescale, is_cmsis=True)))
    return Profile(name, follows, "CMSIS-NN 99f736a6", rules)


def _unless_broadcast(op: str, rules: Mapping[Datatypes, Rule]) -> dict[Datatypes, Rule]:
    """CMSIS-NN's Add and Mul take operands of one shape."""

    def derive(own: Any, portable: Any, call: Call) -> Formula:
        is_broadcast = any(each.size != call.output.size for each in call.inputs)
        return cast(Formula, (portable if is_broadcast else own).derive(call))

    return {
        key: replace(
            cast(Elementwise, rule), derive=partial(derive, rule, TFLITE_MICRO.rules[op][key])
        )
        for key, rule in rules.items()
    }


PROFILES = (
    _profile("cmsis-nn", "TFLite Micro with CMSIS-NN's kernels", double_rounded),
    _profile(
        "cmsis-nn-single-rounding",
        "TFLite Micro with CMSIS-NN's kernels, built with CMSIS_NN_USE_SINGLE_ROUNDING",
        single_rounded,
    ),
)
