"""graph, trace, verify and compare, on models whose answers are plain to see."""

import numpy as np
import pytest

from support.harness.diagnosing import answer, fault_names, post, traced, with_status
from support.harness.server import assert_refused, serving
from support.models.stateful import int32s


def codes(*values):
    return np.array(values, np.int8).reshape(1, 1, -1, 1)


X = {"x": codes(1, 2, 5, -1, -2, -6)}
# LiteRT's reference kernel gives `quarter`, as its issue tracker shows. The rest follows by hand.
SOUND = {
    "quarter": codes(1, 1, 2, 0, -1, -2),
    "same": codes(1, 1, 2, 0, -1, -2),
    "half": codes(1, 1, 1, 0, 0, -1),
    "total": codes(3, 3, 4, 0, -1, -4),
    "sizes": np.array([1, 1, 6, 1], np.int32),
    "y": codes(3, 3, 4, 0, -1, -4),
}
# The first node drops the fraction, and the others are right.
FLOORED = {
    "quarter": codes(0, 0, 1, -1, -1, -2),
    "same": codes(0, 0, 1, -1, -1, -2),
    "half": codes(0, 0, 1, 0, 0, -1),
    "total": codes(0, 0, 3, -1, -1, -4),
    "y": codes(0, 0, 3, -1, -1, -4),
}


def verified(api, tensors, inputs=X, model="chain", **fields):
    return answer(post(api, f"{model}/verify", inputs, tensors, **fields))


def statuses(verdict):
    return " ".join(node["status"] for node in verdict["nodes"])


def test_graph(api):
    graph = answer(api.get("/v2/models/chain/graph"))
    assert graph == answer(api.get("/v2/models/chain/versions/3/graph"))
    assert (graph["inputs"], graph["outputs"], graph["states"]) == (["x"], ["y"], [])
    assert [x["op"] for x in graph["nodes"]] == ["Conv2D"] * 3 + ["Add", "Shape", "Reshape"]
    first, folded = graph["nodes"][0], graph["nodes"][4]
    assert (first["inputs"], first["outputs"]) == (["x", "constant1"], ["quarter"])
    assert (first["backend"], first["attributes"]["strides"]) == ("native", [1, 1])
    assert (folded["backend"], folded["profile"], folded["work"]) == ("folded", None, 0)
    # A quarter is 2^30 * 2^(-1 - 31).
    derived = first["integer_parameters"]
    assert (derived["multiplier"], derived["shift"]) == ([2**30], [-1])
    assert (derived["padding"], derived["activation_max"]) == ([[0, 0], [0, 0]], 127)
    assert folded["integer_parameters"] is graph["nodes"][5]["integer_parameters"] is None
    tensors = {each.pop("name"): each for each in graph["tensors"]}
    assert tensors["half"] == {
        "datatype": "INT8",
        "shape": [1, 1, 6, 1],
        "kind": "computed",
        "index": 6,
        "node": 2,
        "quantization": {"scale": 8, "zero_point": 0},
    }
    assert (tensors["x"]["kind"], tensors["constant1"]["kind"]) == ("input", "constant")
    other = answer(api.get("/v2/models/chain/graph?profile=xnnpack&backend=reference"))
    assert (other["nodes"][0]["profile"], other["nodes"][0]["backend"]) == ("xnnpack", "reference")
    assert_refused(api.get("/v2/models/chain/graph?profile=nope"), 400, "unknown profile")
    assert_refused(api.get("/v2/models/chain/versions/4/graph"), 404)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_trace_gives_every_tensor_and_changes_no_result(api, backend):
    tensors = traced(api, "chain", X, backend=backend)
    assert {k: v.tolist() for k, v in tensors.items()} == {k: v.tolist() for k, v in SOUND.items()}
    assert list(tensors) == list(SOUND)
    assert answer(post(api, "chain/infer", X))["outputs"][0]["data"] == [3, 3, 4, 0, -1, -4]


def test_trace_gives_what_is_asked_for(api):
    wanted = [{"name": "result"}, {"name": "half", "parameters": {"dequantize": True}}]
    reply = answer(post(api, "chain/versions/3/trace", X, wanted, id="7"))
    assert [(x["name"], x["data"]) for x in reply["outputs"]] == [
        ("result", [3, 3, 4, 0, -1, -4]),
        ("half", [8, 8, 8, 0, 0, -8]),
    ]
    assert [node["seconds"] > 0 for node in reply["nodes"]] == [True] * 4 + [False, True]
    assert reply["id"] == "7" and answer(post(api, "chain/trace", X, []))["outputs"] == []
    reals = {"x": X["x"].astype(np.float32)}
    assert traced(api, "chain", reals, profile="xnnpack")["quarter"].ravel().tolist() == [
        *(0, 0, 1, 0, 0, -2)
    ]


def test_a_fault_is_told_from_its_consequences(api):
    verdict = verified(api, FLOORED)
    assert statuses(verdict) == "faulty inherited inherited inherited unchecked inherited"
    first = verdict["first_divergence"]
    assert (first["node"], first["op"], first["tensor"]) == (0, "Conv2D", "quarter")
    # Two halvings whose ties both go down are a floor too.
    assert (fault_names(first), first["explained_by"]) == (["ties_down", "truncate_down"], [])
    assert not verdict["match"] and verdict["explained_by"] == []
    assert "truncate_down" in verdict["summary"] and "Node 0" in verdict["summary"]
    (total,) = verdict["nodes"][3]["tensors"]
    assert (total["elements"], total["mismatches"], total["max_abs_diff"]) == (6, 4, 3)
    assert total["examples"][0] == {"index": [0, 0, 0, 0], "expected": 3, "actual": 0}
    assert total["own"] == {"mismatches": 0, "max_abs_diff": 0, "examples": []}


def test_two_faults_and_one_that_has_no_name(api):
    tensors = FLOORED | dict.fromkeys(("total", "y"), codes(0, 0, 3, -1, 77, -4))
    verdict = verified(api, tensors)
    assert with_status(verdict, "faulty") == [0, 3] and "node 3" in verdict["summary"]
    node = verdict["nodes"][3]
    assert (node["faults"], node["explained_by"]) == ([], [])
    assert node["tensors"][0]["own"]["examples"] == [
        {"index": [0, 0, 4, 0], "expected": -1, "actual": 77}
    ]


def test_sparse_tensors_bound_the_fault(api):
    last = verified(api, {"result": FLOORED["y"]})
    assert statuses(last) == "unchecked " * 5 + "undetermined"
    assert last["first_divergence"]["suspects"] == [0, 1, 2, 3, 5]
    assert last["nodes"][5]["tensors"][0]["own"] is None
    late = verified(api, {"quarter": SOUND["quarter"], "half": codes(1, 1, 1, 0, 9, -1)})
    assert statuses(late).startswith("match unchecked undetermined")
    assert late["first_divergence"]["suspects"] == [1, 2]
    early = verified(api, {name: FLOORED[name] for name in ("quarter", "y")})
    assert [node["suspects"] for node in early["nodes"]] == [[0], [], [], [], [], []]


def test_a_profile_explains_sparse_tensors(api):
    """XNNPACK rounds to even: [0, 0, 1, 0, 0, -2], and half of that is [0, 0, 0, 0, 0, -1]."""
    tensors = {"y": codes(0, 0, 1, 0, 0, -4)}
    verdict = verified(api, tensors)
    assert verdict["explained_by"] == [
        "onnxruntime",
        "onnxruntime-avx2",
        "onnxruntime-unoptimized",
        "xnnpack",
    ]
    assert verdict["first_divergence"]["explained_by"] == [
        "onnxruntime",
        "onnxruntime-avx2",
        "onnxruntime-unoptimized",
        "xnnpack",
    ]
    assert verified(api, tensors, parameters={"profile": "xnnpack"})["match"]


def test_dumps_as_devices_write_them(api):
    whole = verified(api, X | {"constant1": np.ones(1, np.int8)} | SOUND)
    assert whole["match"] and statuses(whole) == "match " * 5 + "match"
    flat = {"half": SOUND["half"].reshape(-1), "total": SOUND["total"][0]}
    assert with_status(verified(api, flat), "match") == [2, 3]
    body = {
        "inputs": [{"name": "x", "datatype": "INT8", "shape": [1, 1, 6, 1], "data": [8] * 6}],
        "outputs": [{"name": "half", "datatype": "int8", "data": [1] * 6}],
    }
    assert answer(api.post("/v2/models/chain/verify", json=body))["match"]


@pytest.mark.parametrize(
    ("route", "inputs", "outputs", "fragment"),
    [
        ("verify", X, {"hlaf": SOUND["half"]}, "did you mean 'half'"),
        ("verify", X, {"half": SOUND["half"].astype(np.uint8)}, "in the model it is INT8"),
        ("verify", X, {"half": SOUND["half"].reshape(2, 3)}, "in the model it has [1, 1, 6, 1]"),
        ("verify", X, {"y": SOUND["y"], "result": SOUND["y"]}, "given twice"),
        ("verify", X, {"x": SOUND["y"], "y": SOUND["y"]}, "the device ran another input"),
        ("verify", X, X, "at least one"),
        ("verify", X, {}, "at least one"),
        ("verify", X, None, "outputs is missing"),
        ("verify", {}, SOUND, "missing input 'x'"),
        ("trace", {"x": np.zeros((2, 1, 6, 1), np.int8)}, None, "takes one sample"),
        ("trace", X, [{"name": "x"}], "not computed"),
        ("trace", X, [{"name": "y"}] * 2, "twice"),
        ("compare", X, None, "against is missing"),
    ],
)
def test_bad_requests(api, route, inputs, outputs, fragment):
    assert_refused(post(api, f"chain/{route}", inputs, outputs), 400, fragment)


def test_limits(small_models):
    with serving(small_models / "chain", max_reply_bytes=40) as client:
        assert_refused(post(client, "chain/verify", X, SOUND), 413, "46 bytes")
    with serving(small_models / "chain", api_key="k") as client:
        assert_refused(client.get("/v2/models/chain/graph"), 401)


def test_compare(api):
    reply = answer(post(api, "chain/compare", X, against="XNNPACK"))
    assert "float_rescale" in fault_names(reply["first_divergence"])
    assert "float_rescale" in reply["summary"] and "fault" not in reply["summary"]
    assert statuses(reply) == "faulty inherited faulty inherited match inherited"
    (half,) = reply["nodes"][2]["tensors"]
    assert (reply["against"], half["mismatches"], half["own"]["mismatches"]) == ("xnnpack", 3, 1)
    assert answer(post(api, "chain/compare", X, against="tflite-micro"))["match"]
    assert_refused(post(api, "chain/compare", X, against="neurun"), 501, "Conv2D")


def test_floats_have_their_tolerance(api):
    inputs = {"x": np.array([[1, 2, 3, 4]], np.float32)}
    y = np.array([[20, 60, 100]]) / 7
    for error, expected in ((3e-6, "match match"), (1e-3, "faulty inherited")):
        device = (y * (1 + error)).astype(np.float32)
        assert statuses(verified(api, {"y": device, "z": -device}, inputs, "real")) == expected
        assert verified(api, {"z": -device}, inputs, "real")["match"] == (error < 1e-5)
    nan = verified(api, {"y": np.full((1, 3), np.nan, np.float32)}, inputs, "real")
    assert nan["nodes"][0]["tensors"][0]["max_abs_diff"] == "Infinity"


def test_states(api):
    inputs = {"x": np.array([[2]], np.int8), "past": np.array([[10, 20]], np.int8)}
    assert answer(api.get("/v2/models/stream/graph"))["states"] == ["past"]
    assert traced(api, "stream", inputs, [{"name": "past"}])["past"].tolist() == [[20, 2]]
    right = {"past": np.array([[20, 2]], np.int8), "y": np.array([[56]], np.int8)}
    assert verified(api, right, inputs, "stream")["match"]
    assert not verified(api, right, {"x": inputs["x"]}, "stream")["match"]


def test_control_flow(api):
    inputs = int32s(count=100, value=7)
    (name,) = answer(api.get("/v2/models/loop/graph"))["outputs"]
    right = verified(api, {name: np.array([5057], np.int32)}, inputs, "loop")
    assert right["match"] and "litert" in right["explained_by"]
    assert statuses(verified(api, {name: np.array([5], np.int32)}, inputs, "loop")) == "faulty"
