"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_flow import assert_like_the_runtime, typed_model
from support.models.onnx_models import Net, quantized

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = {"direction": "bidirectional"}


def recurrent(op, attributes, has_lengths, units=12, features=7):
    net, count = Net(), 1 + (attributes.get("direction") == "bidirectional")
    width, attributes = GATES[op] * units, dict(attributes)
    weights = (net.random(count, width, n, spread=n**-0.5) for n in (features, units))
    x, lengths = net.input("x", ("t", "n", features)), ""
    if has_lengths:
        lengths = net.input("lengths", ("n",), "int32")
    states = [net.input(name, (count, "n", units)) for name in "hc"[: 1 + (op == "LSTM")]]
    peepholes = [net.random(count, 3 * units)] * attributes.pop("peepholes", 0)
    operands = x, *weights, net.random(count, 2 * width), lengths, *states, *peepholes
    results = getattr(net, op)(*operands, hidden_size=units, outputs=1 + len(states), **attributes)
    requests = [
        {"x": net.random(steps, len(ends), features)}
        | {name: net.random(count, len(ends), units) for name in states}
        | ({"lengths": np.int32(ends)} if has_lengths else {})
        for steps, ends in ((9, [8, 2, 0, 5]), (1, [1]), (30, [30]))
    ]
    return typed_model(net, *results), requests


@pytest.mark.slow
@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize(
    ("op", "attributes", "tolerance"),
    [
        ("LSTM", {}, 0),
        ("LSTM", BOTH | {"peepholes": 1, "clip": 1.5}, 0),
        ("LSTM", {"direction": "reverse", "input_forget": 1}, 0),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Softsign"],
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4],
            },
            1e-5,
        ),
        ("GRU", BOTH | {"linear_before_reset": 1}, 0),
        ("GRU", {"clip": 1.5}, 0),
        ("RNN", BOTH, 1e-5),
        ("RNN", {"activations": ["Relu"]}, 1e-5),
    ],
)
def test_float(op, attributes, tolerance, has_lengths):
    assert_like_the_runtime(*recurrent(op, attributes, has_lengths), tolerance)


@pytest.mark.slow
def test_sums_that_take_several_blocks():
    assert_like_the_runtime(*recurrent("LSTM", {}, False, 264, 300), backends=["auto"])


@pytest.mark.slow
@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize(("weights", "per_channel"), [("int8", True), ("uint8", False)])
def test_quantized(weights, per_channel, has_lengths, tmp_path):
    model, requests = recurrent("LSTM", BOTH, has_lengths)
    # With seven bits, the runtime's products cannot saturate.
    model = quantized(model, tmp_path, "dynamic", "uint8", weights, per_channel, reduce_range=True)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    loaded, _ = assert_like_the_runtime(model, requests)
    assert has_lengths or loaded._executor.backend == "native"


def test_one_direction_of_each():
    for op in ("LSTM", "GRU"):
        model, requests = recurrent(op, {}, False)
        assert_like_the_runtime(model, requests[1:2], 0, ["reference"])


def test_weights_of_another_size_are_named():
    model, _ = recurrent("GRU", {}, False)
    model.graph.node[0].attribute[0].i = 5
    with pytest.raises(bittrue.InvalidModel, match=r"\[1, 36, 7\]; it must be \[1, 15, 7\]"):
        bittrue.load(model.SerializeToString())
