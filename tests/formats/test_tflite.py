"""The .tflite reader and writer, and the odd files that users have reported."""

import random
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import bittrue
from bittrue import InvalidInput, InvalidModel, Quantization, Unsupported
from bittrue.formats import read_model
from bittrue.formats.tflite.schema import known_builtins
from bittrue.formats.tflite.writer import write_tflite
from support.case import assert_close, assert_same
from support.models.file_objects import packed, unpacked
from support.models.graphs import GraphBuilder, pair_model, weighing_model
from support.models.valid import OPERATORS, operator_graph
from support.oracles import litert
from support.public_models import model_bytes

ONE_TWO = {"x": np.int8([[1, 2]])}
BUILTIN = schema.BuiltinOperator


def changed(part, content=None, **fields):
    """A model, by default the weighing one, with new fields in the part that `part` picks."""
    model = unpacked(content or weighing_model())
    assert fields.keys() <= vars(part(model)).keys()
    vars(part(model)).update(fields)
    return packed(model)


def first_node(model):
    return model.subgraphs[0].operators[0]


def first_value(model):
    return model.operatorCodes[0]


def weights(model):
    return model.subgraphs[0].tensors[1]


def load(content):
    return bittrue.load(content, backend="reference")


def assert_gives(content, feeds, expected):
    for results in (load(content).run(feeds), litert.run(content, feeds)):
        assert results["y"].ravel().tolist() == expected


def test_each_builtin_is_listed_once():
    builtins = known_builtins()
    assert len({x.name for x in builtins}) == len({x.op for x in builtins}) == len(builtins)


@pytest.mark.parametrize("circle", [False, True])
def test_every_operator_survives_a_round_trip(circle):
    for op in OPERATORS:
        graph = operator_graph(op, random.Random(circle))
        again, _ = read_model(write_tflite(graph, circle))
        assert (again.inputs, again.outputs) == (graph.inputs, graph.outputs), op
        (written,), (read,) = graph.nodes, again.nodes
        assert (read.op, read.inputs) == (op, written.inputs)
        for name, value in written.attributes.items():
            is_float = np.asarray(value).dtype.kind == "f"
            stored = read.attributes[name]
            assert np.array_equal(*(np.float32(x) if is_float else x for x in (stored, value))), (
                name
            )
        for old, new in zip(graph.tensors, again.tensors, strict=False):
            assert (new.name, new.dtype, new.shape) == (old.name, old.dtype, old.shape), op
            if old.quantization:
                assert new.quantization.scales == old.quantization.scales, op
                assert new.quantization.zero_points == old.quantization.zero_points, op
        for index, values in again.constants.items():
            assert_same(values, graph.constants[index], op)


@pytest.mark.parametrize("name", ["ds_cnn_s_int16x8", "mlperf_ad_float_io", "mnist_lstm_int8"])
def test_litert_cannot_tell_a_rewritten_model_from_its_original(name):
    graph, _ = read_model(model_bytes(name))
    spec, rewritten = graph.tensors[graph.inputs[0]], write_tflite(graph)
    feeds = {spec.name: np.random.default_rng(0).integers(-99, 99, spec.shape).astype(spec.dtype)}
    original, copy = (litert.trace(each, feeds) for each in (model_bytes(name), rewritten))
    assert_same([copy[tensor] for tensor in original], list(original.values()))
    assert read_model(rewritten)[0].input_aliases == graph.input_aliases


@pytest.mark.parametrize("op", ["Pack", "Unpack", "Split", "SplitV", "Shape", "ArgMax", "ArgMin"])
def test_the_writer_fills_in_what_the_tensors_imply(op):
    implied = {"values_count", "num", "num_splits", "out_type", "output_type"}
    for seed in range(4):
        case = OPERATORS[op][0](seed, "int8")
        case = case.but(attributes={k: v for k, v in case.attributes.items() if k not in implied})
        assert_same(case.run(), litert.run_case(case), case)
        assert_same(case.results(load(case.model()).run(case.feeds)), case.run(), case)


@pytest.mark.parametrize("inputs", [[0, 1, -1], [0, 1]])
def test_an_omitted_bias(inputs):
    assert_gives(changed(first_node, inputs=inputs), ONE_TWO, [11])


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *((op, "int8") for op in ("Add", "FullyConnected", "LeakyRelu", "Mean", "Gelu", "Mul")),
        *((op, "float32") for op in ("RNN", "LocalResponseNormalization", "Cumsum")),
        ("Sub", "int16"),
    ],
)
def test_missing_options_are_zeros(op, dtype):
    case = OPERATORS[op][0](1, dtype)
    content = changed(first_node, case.model(), builtinOptions=None, builtinOptionsType=0)
    actual, expected = load(content).run(case.feeds), litert.run(content, case.feeds)
    assert_close(actual["output"], expected["output"], 1e-5 * (dtype == "float32"))


def test_a_bias_with_the_quantization_axis_of_its_weights():
    g = GraphBuilder()
    x = g.input("x", (1, 1, 1, 2))
    taps = g.constant([[[[10, 10]]]], quantization=Quantization([1, 0.5], axis=3))
    bias = g.constant([1, 2], "int32", Quantization([1, 0.5], axis=0))
    sound = g.model(g.node("DepthwiseConv2D", [x, taps, bias], "y", (1, 1, 1, 2)))
    odd = changed(lambda m: m.subgraphs[0].tensors[bias].quantization, sound, quantizedDimension=3)
    feeds = {"x": np.int8([[[[4, 4]]]])}
    assert_gives(sound, feeds, [41, 21])
    assert load(odd).run(feeds)["y"].ravel().tolist() == [41, 21]


@pytest.mark.parametrize(("old", "new"), [(9, 0), (0, 9), (9, 9)])
def test_the_operators_code_in_either_field(old, new):
    assert_gives(changed(first_value, deprecatedBuiltinCode=old, builtinCode=new), ONE_TWO, [11])


def test_data_after_the_flatbuffer():
    content = changed(lambda m: m.buffers[weights(m).buffer], data=None, offset=1024, size=2)
    content = content.ljust(1024, b"\0") + bytes([3, 4])
    assert_gives(content, ONE_TWO, [11])
    with pytest.raises(InvalidModel, match="bytes 1,024 to 1,026, but the file ends at 1,025"):
        load(content[:-1])


def test_a_file_of_eight_bytes():
    with pytest.raises(InvalidModel, match="truncated or damaged"):
        load(b"\x18\0\0\0TFL3")


def test_a_free_batch():
    content = changed(lambda m: m.subgraphs[0].tensors[0], shapeSignature=[-1, 2])
    assert_gives(content, {"x": np.int8([[1, 2], [3, 4]])}, [11, 25])


def reshaping(target, signature):
    g = GraphBuilder()
    x = g.input("x", (1, 2, 2), signature=signature)
    return g.model(g.node("Reshape", [x, g.indexes(target)], "y", (1, 4)))


def test_resizing_before_a_reshape():
    values = np.arange(8, dtype=np.int8)
    batch = {"x": values.reshape(2, 2, 2)}
    assert_gives(reshaping([-1, 4], (-1, 2, 2)), batch, values.tolist())
    # LiteRT fails at the fixed target. We run such a batch sample by sample.
    assert_same(load(reshaping([1, 4], (-1, 2, 2))).run(batch)["y"], values.reshape(2, 4))
    with pytest.raises(InvalidInput, match="input 'x' has size 4 on axis 1"):
        load(reshaping([1, 4], (1, -1, 2))).run({"x": values.reshape(1, 4, 2)})


def test_a_trace_keeps_each_tensor_and_changes_none(backend):
    g, shape = GraphBuilder(), (1, 1, 6, 1)
    y = g.input("x", shape)
    for name, scale in (("between", 4), ("y", 16)):
        operands = [y, g.constant([[[[1]]]]), g.constant([0], "int32", Quantization(scale / 4))]
        y = g.node("Conv2D", operands, name, shape, quantization=Quantization(scale))
    model = bittrue.load(g.model(y), backend=backend)
    feeds = {"x": np.int8([1, 2, 5, -1, -2, -6]).reshape(shape)}
    traced = model.trace(feeds)
    assert traced["between"].ravel().tolist() == [1, 1, 2, 0, -1, -2]
    assert_same([traced["y"], model.run(feeds)["y"]], [litert.run(g.model(y), feeds)["y"]] * 2)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([None, "", "", "gap"], ["#0", "#1", "#2", "gap"]),
        (["a", "a", "b", "a"], ["a#0", "a#1", "b", "a#3"]),
        (["a", "a", "a#0", "b"], ["a#0#0", "a#1", "a#0#2", "b"]),
        ([b"\xff", b"\xfe", "é", "b"], ["\ufffd#0", "\ufffd#1", "é", "b"]),
    ],
)
def test_empty_and_repeated_names(names, expected):
    stored = unpacked(pair_model())
    for tensor, name in zip(stored.subgraphs[0].tensors, names, strict=True):
        tensor.name = name
    model = load(packed(stored))
    assert [each.name for each in model.inputs + model.outputs] == expected
    results = model.run({expected[0]: [[[9, 9], [9, 9]]], expected[1]: [[[3, 3], [3, 3]]]})
    assert [results[name].flat[0] for name in expected[2:]] == [11, 7]


def test_one_error_lists_every_unsupported_operator():
    g = GraphBuilder()
    y = g.input("x", (4,))
    for n, op in enumerate(["Abs", "Relu", "Tanh", "Abs", "Logistic", "Relu6"]):
        y = g.node(op, [y], f"y{n}", (4,))
    model = unpacked(g.model(y))
    codes = {0: BUILTIN.UNIQUE, 2: BUILTIN.CUSTOM, 3: 9999}
    for position, code in codes.items():
        vars(model.operatorCodes[position]).update(builtinCode=code, deprecatedBuiltinCode=0)
    model.operatorCodes[2].customCode = "FlexErf"
    model.subgraphs[0].tensors[y].type = schema.TensorType.STRING
    with pytest.raises(Unsupported) as refusal:
        load(packed(model))
    assert str(refusal.value).removeprefix("unsupported operators: ").split(" | ") == [
        "UNIQUE: no such operator (node 0 and 1 more)",
        "custom operator 'FlexErf': no such operator (node 2)",
        "builtin operator number 9999: no such operator (node 4)",
        "Relu6: tensors of type STRING are not supported (node 5)",
    ]


@pytest.mark.parametrize(
    ("part", "fields", "message"),
    [
        (first_value, {"builtinCode": 5000}, "builtin operator number 5000"),
        (weights, {"type": 99}, "tensors of type number 99"),
        (weights, {"sparsity": schema.SparsityParametersT(), "type": 17}, "sparse tensors"),
        (weights, {"shape": [1] * 8 + [2]}, "rank above 8"),
        (lambda m: weights(m).quantization, {"detailsType": 77}, "details of type number 77"),
        (lambda m: first_node(m).builtinOptions, {"weightsFormat": 1}, "WeightsFormat number 1"),
        (
            lambda m: first_node(m).builtinOptions,
            {"fusedActivationFunction": 42},
            "activation number 42",
        ),
    ],
)
def test_what_the_reader_does_not_know_is_refused(part, fields, message):
    with pytest.raises(Unsupported, match=message):
        load(changed(part, **fields))


def test_an_unknown_type_does_not_matter_in_an_unused_tensor():
    graph, _ = read_model(weighing_model())
    spare = replace(graph.tensors[0], name="spare")
    content = write_tflite(replace(graph, tensors=(*graph.tensors, spare)))
    content = changed(lambda m: m.subgraphs[0].tensors[-1], content, type=99)
    assert load(content).run(ONE_TWO)["y"].item() == 11


@pytest.mark.parametrize(
    ("part", "fields", "message"),
    [
        (lambda m: m, {"version": 2}, "schema version 2"),
        (lambda m: m, {"subgraphs": []}, "names subgraph 0, but the file has 0"),
        (first_node, {"opcodeIndex": 1}, "names operator code 1, but the file has 1"),
        (first_node, {"inputs": [0, -2]}, "names tensor -2"),
        (first_node, {"inputs": [2, 1]}, "is read before any node writes it"),
        (first_node, {"outputs": [1]}, "already has a value"),
        (weights, {"buffer": 9}, "names buffer 9"),
        (weights, {"shape": [1, -2]}, "negative size"),
        (weights, {"shape": [2**30, 2**30]}, "but its buffer has 2"),
    ],
)
def test_inconsistent_files(part, fields, message):
    with pytest.raises(InvalidModel, match=message):
        load(changed(part, **fields))


@pytest.mark.parametrize(
    ("kind", "size"), [(schema.TensorType.INT4, 40000), (schema.TensorType.FLOAT32, 5000)]
)
def test_tensors_that_share_data_cannot_multiply_a_files_size(kind, size):
    """Both are copied: int4 to widen it, and float32 since it lies at an odd address."""

    def sharing(count):
        model, tensor = unpacked(weighing_model()), schema.TensorT()
        vars(tensor).update(type=kind, shape=[size], buffer=len(model.buffers))
        model.subgraphs[0].tensors += [tensor] * count
        model.buffers.append(schema.BufferT())
        vars(model.buffers[-1]).update(offset=20001, size=20000)
        return packed(model).ljust(40001, b"\0")

    assert load(sharing(24)).run(ONE_TWO)["y"].item() == 11
    with pytest.raises(bittrue.LimitExceeded, match="times the file's size"):
        load(sharing(200))
