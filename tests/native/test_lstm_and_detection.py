"""The native LSTM and DetectionPostProcess against their reference kernels, under guard pages."""

from unittest import mock

import numpy as np
import pytest

from bittrue import Tensor, Unsupported
from bittrue.ops.reduction.detection import DetectionPostProcess
from ops.test_detection import at_anchors
from ops.test_recurrent import SEQUENCE, changed, with_states
from support.case import assert_informative, assert_same, tensor
from support.cases import recurrent_cases, reduction_cases
from support.engines import ISAS, using

pytestmark = [pytest.mark.usefixtures("guard_pages"), pytest.mark.parametrize("isa", ISAS)]


def check(case, isa):
    expected = case.run()
    with using(isa) as backend:
        assert_same(case.run(backend=backend), expected, case)
    return expected


def lstm(seed, op=SEQUENCE, **attributes):
    case = with_states(recurrent_cases.lstm(op, seed, "int8"))
    return case.but(attributes=case.attributes | attributes)


def is_time_major(seed):
    return lstm(seed).attributes["time_major"]


def fast_detection(seed, dtype):
    case = reduction_cases.MAKERS["DetectionPostProcess"](seed, dtype)
    fast = {"use_regular_nms": False, "max_classes_per_detection": 1}
    return case.but(attributes=case.attributes | fast)


def test_lstm_variants(isa):
    """The seed's bits choose CIFG, peepholes, a projection and layer normalization."""
    cases = [lstm(0), lstm(3), lstm(4, "LSTM"), lstm(8)]
    for variant, time_major in ((5, True), (15, False)):
        seeds = range(variant, 400, 16)
        cases.append(lstm(next(n for n in seeds if is_time_major(n) == time_major)))
    assert {each.attributes.get("time_major") for each in cases} == {None, False, True}
    assert_informative(np.concatenate([check(case, isa)[0].ravel() for case in cases]))


@pytest.mark.parametrize("ratio", [2.0**-3, 2.0**11])
def test_lstm_sums_that_tie_or_overflow(isa, ratio):
    case = lstm(2)
    small = np.random.default_rng(0).integers(-2, 3, 40 * 40)
    weights = {}
    for n in range(1, 9):
        old, source = case.inputs[n].data, case.inputs[0 if n < 5 else 18]
        values = old if ratio > 1 else small[: old.size].reshape(old.shape)
        weights[f"at{n}"] = tensor(values, ratio * 2.0**-12 / source.quantization.scale)
    check(changed(case, **weights), isa)


def test_peepholes_across_a_batch_are_left_to_the_reference(isa):
    cases = (lstm(seed, "LSTM") for seed in range(6, 200, 16))
    case = next(each for each in cases if len(each.inputs[0].data) > 1)
    with using(isa) as backend, pytest.raises(Unsupported, match="other sequences"):
        case.run(backend=backend)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_detection(isa, dtype):
    counts = {check(fast_detection(seed, dtype), isa)[3][0] for seed in range(4)}
    assert len(counts) > 1


def test_detection_thresholds_ties_and_nan(isa):
    anchors = [[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 1.5], [0, 0, 0, 0], [9, 9, 1, 1], [5, 5, 1, 1]]
    scores = [[0.75, 0.75], [np.nan, 0.5], [0.625, 0], [0.25, np.nan], [0.125, 0], [np.nan] * 2]
    _, labels, kept, count = check(at_anchors(anchors, scores), isa)
    assert (labels.tolist(), kept.tolist(), count) == ([[0, 1, 0, 0]], [[0.75, 0.5, 0.25, 0]], 3)
    apart = [[3 * n, 0, 1, 1] for n in range(37)]
    case = at_anchors(apart, [[0.5]] * 37, max_detections=40, max_classes_per_detection=2)
    assert check(case, isa)[0][0, :74:2, 0].tolist() == [3 * n - 0.5 for n in range(37)]


@pytest.mark.parametrize("largest", [3, 80, 1000])
def test_detection_sizes_of_every_magnitude(isa, largest, monkeypatch):
    """No overlap is above 1, so every box shows."""
    rng = np.random.default_rng(largest)
    anchors = rng.uniform(0, 1, (500, 4)) * [0, 0, 1, 1]
    case = at_anchors(anchors, [[0.5]] * 500, max_detections=500, nms_iou_threshold=1)
    encodings = rng.uniform(-largest, largest, (1, 500, 4)) * [0, 0, 1, 1]
    case = changed(case, at0=Tensor(encodings.astype(np.float32)))
    expected = case.run()
    assert expected[3] > 100
    if largest < 700:
        # Only beyond the range of its exponential may the kernel hand the work back.
        monkeypatch.setattr(DetectionPostProcess, "compute", None)
    with using(isa) as backend:
        assert_same(case.run(backend=backend), expected, case)


def test_a_size_on_a_tie_of_float32_is_left_to_the_reference(isa):
    """Half of an odd subnormal is a tie, which the exponential's last bit would decide."""
    case = at_anchors([[0, 0, 3 * 2.0**-149, 1]], [[0.5]])
    compute = DetectionPostProcess.compute
    with mock.patch.object(
        DetectionPostProcess, "compute", autospec=True, side_effect=compute
    ) as spy:
        check(case, isa)
    assert spy.call_count == 2
