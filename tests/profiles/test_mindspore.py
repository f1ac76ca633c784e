"""The profile `mindspore`, against recorded results of the runtime and cases worked by hand."""

import numpy as np
import pytest

import bittrue
from bittrue import Unsupported
from support.case import Case, assert_every_engine_gives, spec, tensor
from support.cases.random_cases import Draw
from support.oracles.recorded import assert_model_replays, assert_operator_replays, each_record


@each_record("mindspore_operators")
def test_operator_equals_the_runtime(record):
    assert_operator_replays(record, "mindspore")


@each_record("mindspore_models")
def test_model_equals_the_runtime(record):
    assert_model_replays(record, "mindspore")


def test_tanh_rounds_ties_away_from_code_zero():
    # Beyond 5, tanh is +-1: half a step either side of the zero point.
    case = Case("Tanh", [tensor([-100, 0, 100], 0.25)], spec(2.0, -3))
    assert_every_engine_gives(case, [-4, -3, -3], "mindspore")
    assert_every_engine_gives(case.but(output=spec(2.0, 3)), [3, 3, 4], "mindspore")


def test_tanh_saturates_where_the_runtimes_conversion_overflows():
    case = Case("Tanh", [tensor([-128, 0, 127], 1e37)], spec(1e-30))
    assert_every_engine_gives(case, [-128, 0, 127], "mindspore")


def test_sub_broadcasts_inputs_of_equal_size():
    case = Case("Sub", [tensor([[10], [20]]), tensor([[1, 2]])], spec())
    assert_every_engine_gives(case, [[9, 8], [19, 18]], "mindspore")


def test_sub_gives_the_zero_point_for_a_vanishing_ratio():
    case = Case("Sub", [tensor([127, -128]), tensor([-128, 127])], spec(1e12, 7))
    assert_every_engine_gives(case, [7, 7], "mindspore")


def test_sub_refuses_a_shift_beyond_the_register():
    with pytest.raises(Unsupported, match=r"ratio of .* below 2\^30"):
        Case("Sub", [tensor([1]), tensor([2])], spec(1e-20)).run("mindspore")


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D", "FullyConnected", "Add"])
def test_relu1_is_left_to_the_next_profile(op):
    case = Draw(op, 0).case(activation="RELU1")
    with pytest.raises(Unsupported, match="'activation' is 'RELU1'"):
        case.run("mindspore")
    assert np.array_equal(case.run("mindspore,litert"), case.run("litert"))


def test_the_vendors_name_selects_the_profile():
    inputs = [tensor([1]), tensor([5])]
    (difference,) = bittrue.run_op("SubFusion", inputs, [spec()], {"activation": "RELU"})
    assert difference.data.tolist() == [-4]
