""".mnn and .ms files through the server, like any other model."""

import pytest

from support.case import assert_same
from support.cases.mindspore_cases import mindspore_case
from support.cases.mnn_cases import mnn_case
from support.harness.diagnosing import answer, post, traced
from support.harness.server import serving
from support.models.graphs import write_repository

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "platform", "inner", "op"),
    [
        ("model.mnn", "mnn_flatbuffer", "t1", "ConvInt8"),
        ("model.mnn", "mnn_flatbuffer", "t2", "DepthwiseConvInt8"),
        ("model.ms", "mindspore_flatbuffer", "t4", "Conv2D"),
    ],
)
def test_serve_trace_and_verify(tmp_path, name, platform, inner, op):
    is_mnn = name.endswith(".mnn")
    _, file = next(
        (mnn_case("int8_convolutions") if is_mnn else mindspore_case("int8_network")).pieces()
    )
    with serving(write_repository(tmp_path, {name: bytes(file)})) as api:
        assert answer(api.get("/v2/models/model"))["platform"] == platform
        assert op in [node["op"] for node in answer(api.get("/v2/models/model/graph"))["nodes"]]
        tensors = traced(api, "model", file.feeds)
        output = answer(post(api, "model/infer", file.feeds))["outputs"][-1]
        assert_same(tensors[output["name"]].ravel(), output["data"])
        assert answer(post(api, "model/verify", file.feeds, tensors))["match"]
        verdict = answer(
            post(api, "model/verify", file.feeds, tensors | {inner: tensors[inner] ^ 1})
        )
        assert (verdict["first_divergence"]["tensor"], verdict["first_divergence"]["op"]) == (
            inner,
            op,
        )
