"""Serving models whose sizes and work only a run can tell."""

from unittest import mock

import numpy as np
import pytest

from bittrue.runtime import budget
from onnx_import.test_control_flow import TRUE, endless_loop, growing_loop
from onnx_import.test_value_sizes import detections, detector
from support.harness.diagnosing import answer, post, traced, with_status
from support.harness.server import assert_refused, serving, wait_for
from support.models.graphs import write_repository
from support.models.onnx_flow import typed_model
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle

pytestmark = pytest.mark.slow

ENDLESS = {"start": TRUE, "first": np.ones(2, "f")}


def repository(folder, model):
    return write_repository(folder, {"m.onnx": model.SerializeToString()})


@pytest.mark.parametrize(
    ("build", "feeds"),
    [(detector, detections(0)), (growing_loop, {"x": Net().random(9, 3), "most": np.array(3)})],
)
def test_inference_trace_and_verification(build, feeds, tmp_path):
    expected = oracle.run(model := build(), feeds)
    with serving(repository(tmp_path, model)) as client:
        assert answer(client.get("/v2/models/m"))["outputs"][1]["shape"][0] == -1
        assert answer(client.get("/v2/models/m/graph"))["nodes"]
        for each in answer(post(client, "m/infer", feeds))["outputs"]:
            values = np.reshape(each["data"], each["shape"])
            np.testing.assert_allclose(values, expected[each["name"]], 1e-6)
        tensors = traced(client, "m", feeds)
        assert answer(post(client, "m/verify", feeds, tensors))["match"]
        name = model.graph.output[1].name
        verdict = answer(post(client, "m/verify", feeds, tensors | {name: tensors[name] + 1}))
        assert verdict["first_divergence"]["tensor"] == name and with_status(verdict, "faulty")


@pytest.mark.parametrize(
    ("setting", "limit"), [("max_elements", 1000), ("max_reply_bytes", 10**4), ("max_work", 10**6)]
)
def test_a_result_counts_against_the_limits(setting, limit, tmp_path):
    net = Net()
    model = typed_model(net, net.ConstantOfShape(net.input("size", (1,), "int64")))
    with serving(repository(tmp_path, model), **{setting: limit}) as client:
        assert post(client, "m/infer", {"size": np.array([100])}).status_code == 200
        response = post(client, "m/infer", {"size": np.array([2 * 10**6])})
        assert_refused(response, 413, f"(--{setting.replace('_', '-')})")


def test_a_loop_ends_at_the_limit_on_work(tmp_path):
    with serving(repository(tmp_path, endless_loop()), max_work=10**7) as client:
        for route in ("m/infer", "m/trace"):
            assert_refused(post(client, route, ENDLESS), 413, "(--max-work)")


@mock.patch.object(budget, "LOOP_ITERATIONS", 2**40)
def test_a_loop_ends_at_the_deadline(tmp_path):
    """The one worker is then free again."""
    with serving(repository(tmp_path, endless_loop()), deadline=0.5, threads=1) as client:
        assert_refused(post(client, "m/infer", ENDLESS), 503)
        ended = ENDLESS | {"start": np.array(False)}
        wait_for(lambda: post(client, "m/infer", ended).status_code == 200, "a free worker", 10)
