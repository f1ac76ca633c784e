"""DetectionPostProcess against the real LiteRT, alone and at the end of a public detector."""

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, LimitExceeded, Tensor, TensorSpec
from support.case import Case, assert_same
from support.cases.reduction_cases import DATATYPES, MAKERS
from support.oracles import litert
from support.public_models import model_bytes, random_input, recorded_input

OP = "DetectionPostProcess"


def run_litert(case):
    """The rows that LiteRT never writes hold what was in its memory. They are cleared here."""
    *results, count = litert.run_case(case)
    options, rows = case.attributes, np.arange(results[0].shape[1])
    place, rank = divmod(rows, options["max_classes_per_detection"])
    written = (place < count) & (rank < options["num_classes"])
    if options["use_regular_nms"]:
        written = rows < options["max_detections"]
    for each in results:
        each[0, ~written] = 0
    return [*results, count]


@pytest.mark.parametrize("dtype", DATATYPES[OP])
def test_generated_models(dtype):
    counts = set()
    for seed in range(120):
        case = MAKERS[OP](seed, dtype)
        expected = run_litert(case)
        assert_same(case.run(), expected, case)
        if seed < 10:
            assert_same(case.results(bittrue.load(case.model()).run(case.feeds)), expected, case)
        counts.add(int(expected[3][0]))
    assert len(counts) > 10


def at_anchors(anchors, scores, **changes):
    """Boxes that are their anchors, with a score for each class."""
    arrays = np.zeros((1, len(anchors), 4)), [scores], anchors
    attributes = {
        "max_detections": 4,
        "max_classes_per_detection": 1,
        "use_regular_nms": False,
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.5,
        "num_classes": len(scores[0]),
        **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0),
    }
    inputs = [Tensor(np.array(each, np.float32)) for each in arrays]
    return Case(OP, inputs, [TensorSpec("float32")] * 4, attributes | changes, varying=(0, 1))


@pytest.mark.parametrize("regular", [False, True])
def test_thresholds_keep_what_equals_them(regular):
    anchors = [[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 1.5], [0, 0, 0, 0], [9, 9, 1, 1], [5, 5, 1, 1]]
    scores = [[0.75], [0.5], [0.625], [0.25], [0.125], [np.nan]]
    case = at_anchors(anchors, scores, use_regular_nms=regular)
    results = case.run()
    assert_same(results, run_litert(case))
    assert results[2].tolist() == [[0.75, 0.5, 0.25, 0]]
    assert results[3].tolist() == [3]


@pytest.mark.parametrize("regular", [False, True])
def test_nothing_detected(regular):
    case = at_anchors([[0, 0, 1, 1]], [[0.1, 0.2]], use_regular_nms=regular)
    assert not any(each.any() for each in case.run())


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (at_anchors([[0, 0, -1, 1]], [[1]]), InvalidInput, "negative height"),
        (at_anchors([[0, 0, 1]], [[1]]), InvalidInput, r"must be \[1, 4\]"),
        (at_anchors([[0, 0, 1, 1]], [[1]], num_classes=2), InvalidInput, "background"),
        (at_anchors([[0, 0, 1, 1]], [[1]], nms_iou_threshold=0), InvalidInput, "nms_iou"),
        (at_anchors([[0, 0, 1, 1]], [[1]], max_detections=2**30), LimitExceeded, "elements"),
    ],
)
def test_refusals(case, error, message):
    with pytest.raises(error, match=message):
        case.run()


def test_ssd_mobilenet():
    content = model_bytes("ssd_mobilenet_v1_uint8")
    model = bittrue.load(content)
    (spec,) = model.inputs
    for values in (random_input(spec, 0), *(recorded_input(spec, number) for number in range(3))):
        feeds = {spec.name: values}
        actual, expected = (
            list(model.run(feeds).values()),
            list(litert.run(content, feeds).values()),
        )
        count = int(expected[3][0])
        assert count > 0
        for each in expected[:3]:
            each[:, count:] = 0
        assert_same(actual, expected)
