"""The profiles `mnn` and `mnn-npu`, against recorded results and cases worked by hand."""

import numpy as np
import pytest

from bittrue import Quantization, Tensor, TensorSpec, Unsupported
from support.case import Case, assert_every_engine_gives, assert_same, spec, tensor
from support.cases.random_cases import Draw
from support.oracles.recorded import assert_model_replays, assert_operator_replays, each_record


@each_record("mnn_operators")
def test_operator_equals_the_runtime(record):
    assert_operator_replays(record, "mnn")


@each_record("mnn_models")
def test_model_equals_the_runtime(record):
    assert_model_replays(record, "mnn")


@pytest.mark.parametrize(
    ("profile", "expected"),
    [("mnn", [[-65, -32.25], [62.5, -0.5]]), ("mnn-npu", [[-63.5, -31.75], [63.5, 0]])],
)
def test_only_the_npu_clips_and_ignores_the_zero_point(profile, expected):
    codes = tensor([[-128, -127], [127, 0]], [0.5, 0.25], 2, axis=1)
    assert_every_engine_gives(Case("Dequantize", [codes], TensorSpec("float32")), expected, profile)


@pytest.mark.parametrize("profile", ["mnn", "mnn-npu"])
def test_every_sample_of_a_large_batch_gets_its_channels_own_scale(profile):
    codes = np.random.default_rng(0).integers(-127, 128, (3, 19, 40, 41))
    scales = np.arange(1, 20) / 8
    case = Case("Dequantize", [tensor(codes, scales, axis=1)], TensorSpec("float32"))
    assert_every_engine_gives(case, np.float32(codes * scales[:, None, None]), profile)


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
def test_convolutions_keep_codes_within_127(op):
    image, weights = tensor([[[[-128], [-127], [127]]]]), tensor([[[[1]]]])
    case = Case(op, [image, weights], spec(1.0, 20))
    assert_every_engine_gives(case, [[[[-107], [-107], [127]]]], "mnn")
    assert_every_engine_gives(case.but(output=spec(0.5)), [[[[-127], [-127], [127]]]], "mnn")


@pytest.mark.parametrize(("op", "axis"), [("Conv2D", 0), ("DepthwiseConv2D", 3)])
def test_one_weight_scale_serves_every_channel(op, axis):
    case = Draw(op, 0).case(per_channel=False, activation="NONE")
    image, weights, bias = case.inputs
    scales = [weights.quantization.scale] * bias.data.size
    repeated = case.but(inputs=[image, Tensor(weights.data, Quantization(scales, 0, axis)), bias])
    assert_same(case.run("mnn"), repeated.run("mnn"))


def test_quantize_carries_the_float_below_a_half():
    values = Tensor(np.float32([0.49999997, -0.49999997, 0.49999994]))
    assert_every_engine_gives(Case("Quantize", [values], spec()), [1, -1, 0], "mnn")


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (Draw("Conv2D", 0).case(activation="RELU1"), "'activation' is 'RELU1'"),
        (Draw("AveragePool2D", 0).case(activation="RELU"), "'activation' is 'RELU'"),
        (Draw("AveragePool2D", 0).case(activation="NONE").but(output=spec(3)), "has scale 3"),
    ],
)
def test_what_the_runtime_lacks_is_refused(case, complaint):
    with pytest.raises(Unsupported, match=complaint):
        case.run("mnn")
