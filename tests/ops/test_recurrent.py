"""The recurrent operators against LiteRT."""

from dataclasses import replace

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, LimitExceeded, Tensor, TensorSpec, Unsupported
from bittrue.formats.tflite.writer import write_tflite
from support.case import assert_close, assert_informative, assert_same, tensor
from support.cases.recurrent_cases import BIDIRECTIONAL, FLOATS, MAKERS, bidirectional
from support.oracles import litert

KINDS = [(op, t) for op in MAKERS for t in ("int8", *FLOATS) if (t, "RNN" in op) != ("int8", True)]
SEQUENCE = "UnidirectionalSequenceLSTM"
# Shares of the largest magnitude. LiteRT adds float32 in another order. A hybrid cell quantizes its
# state again in each step, where a last bit can become one of 127 steps, in two operands.
FLOAT_SUMS, REQUANTIZED_STATE = 1e-5, 2e-2


def assert_agrees(case, actual, expected):
    if actual.dtype.kind == "i":
        assert_same(actual, expected, case)
    else:
        is_hybrid = any(x is not None and x.data.dtype.itemsize == 1 for x in case.inputs)
        feeds_back = is_hybrid and case.op != "SVDF"
        assert_close(actual, expected, REQUANTIZED_STATE if feeds_back else FLOAT_SUMS, case)


def with_states(case):
    """The case with its new states as further outputs."""
    states = [case.inputs[n] for n in case.varying[1:]]
    specs = [TensorSpec(each.data.dtype, each.quantization) for each in states]
    return case.but(output=[case.output, *specs])


def changed(case, **inputs):
    return case.but(inputs=[inputs.get(f"at{n}", each) for n, each in enumerate(case.inputs)])


@pytest.mark.parametrize(("op", "dtype"), KINDS)
def test_equals_litert(op, dtype):
    results = []
    for seed in range(96 if dtype == "int8" else 16):
        case = MAKERS[op](seed, dtype)
        # LiteRT shows a state's new value in the tensor that it was fed.
        model = with_states(case).model()
        expected = list(litert.run(model, case.feeds).values())
        assert_agrees(case, case.run(), expected[0])
        # Compiling is slow. Sixteen seeds have every variant, and floats have tests of their own.
        backend = {} if seed < 16 and dtype == "int8" else {"backend": "reference"}
        loaded = bittrue.load(model, **backend).run(case.feeds).values()
        for actual, wanted in zip(loaded, expected, strict=True):
            assert_agrees(case, actual, wanted)
        results.append(expected[0].ravel())
    assert_informative(np.concatenate(results))


@pytest.mark.parametrize(("op", "dtype"), [each for each in KINDS if "hybrid" not in each[1]])
def test_state_fed_back_equals_litert_invoked_again(op, dtype):
    for seed in (0, 5, 10, 15):
        case = MAKERS[op](seed, dtype)
        content = write_tflite(replace(case.graph(), inputs=(0,)))
        model = bittrue.load(
            content, backend="auto" if dtype == "int8" or seed == 5 else "reference"
        )
        rng, state = np.random.default_rng(seed), {}
        feeds = [{"input0": rng.permuted(case.inputs[0].data)} for _ in range(4)]
        assert [each.name for each in model.states] == [f"input{n}" for n in case.varying[1:]]
        for feed, expected in zip(feeds, litert.run_in_turn(content, feeds), strict=True):
            state = model.run(feed | state, states=True)
            assert_agrees(case, state.pop("output"), expected["output"])


def test_hybrid_cells_in_whole_vectors_equal_litert_in_every_bit():
    cases = [MAKERS[op](seed, "hybrid") for op in MAKERS if op != "SVDF" for seed in range(32)]
    plain = [x for x in cases if len(x.inputs) < 21 or x.inputs[21] is None]
    whole = [x for x in plain if x.inputs[x.varying[-1]].data.shape[1] % 4 == 0]
    assert len(whole) > 20
    for case in whole:
        assert_same(case.run(), litert.run_case(case), case)


def transposed(case):
    """The same sequences, with time and batch changing places."""
    inputs = [Tensor(x.data.swapaxes(0, 1)) if x and x.data.ndim == 3 else x for x in case.inputs]
    return case.but(
        inputs=inputs,
        attributes=case.attributes | {"time_major": not case.attributes["time_major"]},
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "hybrid"])
@pytest.mark.parametrize("op", BIDIRECTIONAL)
def test_both_directions_equal_litert(op, dtype):
    """LiteRT has faults in one layout or the other, so it gets the one in which it is right."""
    is_hybrid_rnn = "RNN" in op and dtype == "hybrid"
    for seed in (n for n in range(18) if not (is_hybrid_rnn and n % 3 == 1)):
        case = bidirectional(op, seed, dtype)
        is_sound = case.attributes["time_major"] != is_hybrid_rnn
        sound = case if is_sound else transposed(case)
        expected = list(litert.run(sound.model(), sound.feeds).values())
        loaded = bittrue.load(case.model(), backend="reference").run(case.feeds).values()
        for actual, wanted in zip(loaded, expected, strict=True):
            turned = wanted if is_sound or wanted.ndim < 3 else wanted.swapaxes(0, 1)
            assert_close(actual, turned, FLOAT_SUMS * (dtype == "float32"), case)


def test_auxiliary_weights_need_their_input():
    with pytest.raises(InvalidInput, match="auxiliary weights without aux_input"):
        changed(bidirectional(BIDIRECTIONAL[1], 2, "float32"), at9=None).run()


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("steps", [70, 130])
def test_long_sequences(steps, time_major):
    case = MAKERS[SEQUENCE](14, "int8")
    source, batch = case.inputs[0], len(case.inputs[18].data)
    shape = (*((steps, batch) if time_major else (batch, steps)), source.data.shape[2])
    codes = np.random.default_rng(steps).integers(-128, 128, shape, np.int8)
    case = changed(case, at0=Tensor(codes, source.quantization))
    case = case.but(attributes=case.attributes | {"time_major": time_major})
    assert_same(case.run(), litert.run_case(case))


@pytest.mark.parametrize("op", ["LSTM", SEQUENCE])
@pytest.mark.parametrize("seed", range(2, 96, 16))
def test_ties_in_the_peepholes(op, seed):
    case = MAKERS[op](seed, "int8")
    cell = case.inputs[19]
    # With a ratio of a quarter, many products lie halfway between two codes.
    signs = np.random.default_rng(seed).choice([-1, 1], cell.data.shape[1])
    weights = tensor(signs, 2.0**-14 / cell.quantization.scale, dtype="int16")
    case = with_states(changed(case, at9=weights, at10=weights, at11=weights))
    assert_same(case.run(), list(litert.run(case.model(), case.feeds).values()))


def test_weights_that_the_model_is_fed():
    case = MAKERS[SEQUENCE](0, "float32").but(varying=(0, 2, 7, 13, 18, 19))
    actual = bittrue.load(case.model()).run(case.feeds)["output"]
    assert_agrees(case, actual, litert.run_case(case))


def test_an_lstm_with_no_activation_follows_the_formula():
    zero, one = Tensor(np.float32([[0]])), Tensor(np.float32([[1]]))
    gates = [zero, zero, one, zero, *[zero] * 4, *[None] * 3, *[Tensor(np.float32([0]))] * 4]
    inputs = [Tensor(np.float32([[6]])), *gates, None, None, zero, Tensor(np.float32([[2]]))]
    output, _, cell = bittrue.run_op("LSTM", inputs, attributes={"activation": "NONE"})
    # Every gate is half open: the cell is 2 / 2 + 6 / 2.
    assert (output.data.item(), cell.data.item()) == (2, 4)


def test_no_steps_leave_the_state_alone():
    case = MAKERS["UnidirectionalSequenceRNN"](0, "float32")
    source, state = case.inputs[0].data, case.inputs[4].data
    empty = Tensor(np.zeros((len(state), 0, source.shape[2]), np.float32))
    output, after = changed(with_states(case), at0=empty).but(attributes={}).run()
    assert output.size == 0
    assert_same(after, state)


@pytest.mark.parametrize(
    ("seed", "inputs", "attributes", "error", "message"),
    [
        (0, {"at5": None}, {}, InvalidInput, "these gates take recurrent_to_input_weights"),
        (2, {"at10": None}, {}, InvalidInput, "cell_to_forget_weights"),
        (4, {"at16": None, "at17": None}, {}, InvalidInput, "need projection_weights"),
        (4, {}, {"hidden_scale": None}, InvalidInput, "needs the attribute hidden_scale"),
        (8, {}, {"gate_scales": None}, InvalidInput, "needs a gate_scale"),
        (0, {"at18": tensor([[0]])}, {}, InvalidInput, r"output_state\) is int8\[1, 1\]; here"),
        (0, {"at8": tensor(np.zeros((0, 0)))}, {}, InvalidInput, "must not be empty"),
        (0, {"at0": tensor([1])}, {}, InvalidInput, "must have rank 3"),
    ],
)
def test_wrong_lstm(seed, inputs, attributes, error, message):
    case = changed(MAKERS[SEQUENCE](seed, "int8"), **inputs)
    with pytest.raises(error, match=message):
        case.but(attributes=case.attributes | attributes).run()


@pytest.mark.parametrize("scale", [0.001, 2**-8, 2**-16])
def test_the_cells_scale_is_a_power_of_two(scale):
    case = MAKERS["LSTM"](0, "int8")
    with pytest.raises(Unsupported, match="power of two"):
        changed(case, at19=tensor(case.inputs[19].data, scale, dtype="int16")).run()


def test_a_long_thin_sequence_is_over_the_limit():
    one = Tensor(np.ones((1, 1), np.float32))
    inputs = [Tensor(np.ones((1, 10**5, 1), np.float32)), one, one, Tensor(one.data[0]), one]
    with pytest.raises(LimitExceeded):
        bittrue.run_op("UnidirectionalSequenceRNN", inputs)


def test_svdf_on_int8_takes_only_relu_as_in_litert():
    case = MAKERS["SVDF"](0, "int8")
    graph, attributes = case.graph(), case.attributes | {"activation": "NONE"}
    model = write_tflite(replace(graph, nodes=(replace(graph.nodes[0], attributes=attributes),)))
    with pytest.raises(RuntimeError):
        litert.run(model, case.feeds)
    with pytest.raises(Unsupported, match="must be RELU"):
        bittrue.load(model)


@pytest.mark.parametrize("seed", range(4))
def test_svdf_with_int8_memory_equals_tflite_micro(seed):
    micro = pytest.importorskip("support.oracles.tflite_micro")
    case, rng = MAKERS["SVDF"](seed, "int8"), np.random.default_rng(seed)
    time, state = (tensor(rng.integers(-90, 90, case.inputs[n].data.shape), 0.01) for n in (2, 4))
    bias = tensor(
        rng.integers(-900, 900, len(time.data) // case.attributes["rank"]), 1e-4, 0, "int32"
    )
    case = changed(case, at2=time, at3=bias, at4=Tensor(0 * state.data, state.quantization))
    content, feeds = write_tflite(replace(case.graph(), inputs=(0,))), case.but(varying=(0,)).feeds
    expected = micro.run(content, feeds.values())[0]
    assert_same(bittrue.load(content).run(feeds)["output"], expected)
