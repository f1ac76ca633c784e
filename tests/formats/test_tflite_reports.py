"""Kinds of .tflite file that users have reported: sparse, compiled, or with options we lack."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import bittrue
from bittrue import InvalidModel, Tensor, TensorSpec, Unsupported
from bittrue.graph import Node
from support.case import Case, assert_close, assert_informative, assert_same, spec, tensor
from support.models.file_objects import packed, unpacked
from support.models.graphs import GraphBuilder
from support.oracles import litert
from support.public_models import shared

CASES = "densify", "tflite-nms", "tflite-free-size", "tflite-free-size-c", "second-signature"


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, backend):
    signature = "encode" if name == "second-signature" else None
    model = bittrue.load(shared(f"cases/{name}/model.tflite"), backend=backend, signature=signature)
    results = model.run(dict(np.load(shared(f"cases/{name}/inputs.npz"))))
    expected = np.load(shared(f"cases/{name}/expected.npz"))
    assert_same(list(results.values()), list(expected.values()))


def index_vector(values):
    kind = (
        "Uint8Vector"
        if max(values, default=0) < 16
        else "Uint16Vector"
        if len(values) % 2
        else "Int32Vector"
    )
    vector = getattr(schema, f"{kind}T")()
    vector.values = values
    return getattr(schema.SparseIndexVector, kind), vector


def make_sparse(model, index, values, order, blocks, listed):
    """`blocks` gives sizes by axis, and `listed` the levels that leave out what is all zeros."""
    split = [n for axis, size in enumerate(values.shape) for n in (-1, blocks.get(axis, 1))]
    split[::2] = [size // block for size, block in zip(values.shape, split[1::2], strict=True)]
    axes = [2 * axis for axis in order] + [2 * axis + 1 for axis in blocks]
    tree = values.reshape(split).transpose(axes + [n for n in range(len(split)) if n not in axes])
    nodes, levels = [tree], []
    for number, size in enumerate(tree.shape[: len(axes)]):
        level = schema.DimensionMetadataT()
        kept = [[n for n in range(size) if number not in listed or x[n].any()] for x in nodes]
        nodes = [x[n] for x, indexes in zip(nodes, kept, strict=True) for n in indexes]
        if number in listed:
            level.format = schema.DimensionType.SPARSE_CSR
            segments = [0, *itertools.accumulate(map(len, kept))]
            level.arraySegmentsType, level.arraySegments = index_vector(segments)
            level.arrayIndicesType, level.arrayIndices = index_vector([n for x in kept for n in x])
        else:
            level.denseSize = size
        levels.append(level)
    stored = model.subgraphs[0].tensors[index]
    stored.sparsity = sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder = [*order, *range(len(order), len(axes))]
    sparsity.blockMap, sparsity.dimMetadata = list(blocks), levels
    model.buffers[stored.buffer].data = np.ravel(nodes).view(np.uint8)


def pruned(rng, shape, dtype):
    values = rng.integers(-127, 128, shape) * (rng.random((*shape[:-1], 1)) < 0.8)
    kept = rng.random((*shape[:-1], shape[-1] // 16)) < 0.6
    return (values * kept.repeat(16, -1)).astype(dtype)


def densifying(values, *layout):
    g = GraphBuilder()
    g.tensors += [TensorSpec(values.dtype, None, values.shape, name) for name in "xwdy"]
    g.inputs.append(0)
    g.constants[1] = values
    g.nodes += [Node("Neg", (1,), (2,)), Node("Concatenation", (0, 2), (3,), {"axis": 0})]
    model = unpacked(g.model(3))
    code = model.operatorCodes[0]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DENSIFY
    make_sparse(model, 1, values, *layout)
    return model


@pytest.mark.parametrize("dtype", ["int8", "float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "order", "blocks", "listed"),
    [
        ((6, 32), (0, 1), {}, {1}),
        ((6, 32), (1, 0), {}, {0, 1}),
        ((6, 32), (0, 1), {1: 16}, {1}),
        ((6, 32), (0, 1), {0: 2, 1: 4}, {1}),
        ((3, 2, 2, 16), (0, 1, 2, 3), {3: 4}, {1, 3}),
    ],
)
def test_densify(shape, order, blocks, listed, dtype):
    values = pruned(np.random.default_rng(0), shape, dtype)
    content, feeds = packed(densifying(values, order, blocks, listed)), {"x": values}
    actual = bittrue.load(content, backend="reference").run(feeds)["y"]
    assert_same(actual, np.concatenate([values, values]))
    assert_same(actual, litert.run(content, feeds)["y"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: setattr(x, "traversalOrder", [0, 0, 2]), "levels do not follow"),
        (lambda x: setattr(x.dimMetadata[2], "denseSize", 5), "blocks of 5 do not divide"),
        (lambda x: setattr(x.dimMetadata[0], "denseSize", 7), "7 entries, not 6"),
        (lambda x: x.dimMetadata[1].arraySegments.values.pop(), "segments of a level"),
        (lambda x: x.dimMetadata[1].arrayIndices.values.insert(0, 2), "outside its 2 entries"),
        (lambda x: vars(x.dimMetadata[1]).update(format=0, denseSize=2), "lists 192 values"),
    ],
)
def test_wrong_sparsity(damage, message):
    model = densifying(pruned(np.random.default_rng(0), (6, 32), "int8"), (0, 1), {1: 16}, {1})
    damage(model.subgraphs[0].tensors[1].sparsity)
    with pytest.raises(InvalidModel, match=f"'w' is sparse, but .*{message}"):
        bittrue.load(packed(model))


def sparse_layer(case, block):
    model = unpacked(case.model())
    make_sparse(model, 1, case.inputs[1].data, (0, 1), {1: block}, {1})
    return packed(model)


@pytest.mark.parametrize(
    ("profile", "resolver"),
    [
        ("litert", litert.REFERENCE),
        ("litert-optimized", litert.OPTIMIZED),
        ("xnnpack", litert.DEFAULT),
    ],
)
def test_a_sparse_layer_on_int8_rounds_its_own_way(profile, resolver):
    rng = np.random.default_rng(1)
    inputs = [tensor(rng.integers(-4, 5, (60, 32)), 0.5, 1), tensor(pruned(rng, (9, 32), "int8"))]
    case = Case("FullyConnected", inputs, spec(8, 3))
    content = sparse_layer(case, 16)
    expected = litert.run(content, case.feeds, resolver)["output"]
    assert_informative(expected)
    assert (expected != litert.run_case(case)).any()
    assert_same(bittrue.load(content, profile).run(case.feeds)["output"], expected)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_sparse_layer_on_floats(dtype):
    rng = np.random.default_rng(2)
    x, weights = Tensor(rng.normal(size=(5, 64)).astype("f")), pruned(rng, (9, 64), dtype)
    inputs = [x, tensor(weights, 0.01) if dtype == "int8" else Tensor(weights)]
    case = Case(
        "FullyConnected", inputs, TensorSpec("float32"), {"asymmetric_quantize_inputs": True}
    )
    content = sparse_layer(case, 16 if dtype == "int8" else 4)
    actual = bittrue.load(content, backend="reference").run(case.feeds)["output"]
    assert_close(actual, litert.run(content, case.feeds)["output"], 1e-5)


def one_layer():
    return unpacked(Case("FullyConnected", [tensor([[1, 2]]), tensor([[3, 4]])], spec()).model())


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("ethos-u", "an Arm Ethos-U.*before Vela"),
        ("edgetpu-custom-op", "an Edge TPU.*edgetpu_comp"),
    ],
)
def test_a_model_for_an_accelerator(code, advice):
    model = one_layer()
    vars(model.operatorCodes[0]).update(builtinCode=32, deprecatedBuiltinCode=32, customCode=code)
    with pytest.raises(Unsupported, match=f"^this model was compiled for {advice}"):
        bittrue.load(packed(model))


def test_an_option_that_is_newer_than_the_reader():
    model = one_layer()
    model.subgraphs[0].operators[0].builtinOptions.quantSpec = [1]
    with pytest.raises(Unsupported, match="FullyConnected: field 5 of its options is newer"):
        bittrue.load(packed(model))


def test_options_of_an_operator_that_had_none():
    model = unpacked(Case("Tanh", [tensor([1])], spec(1 / 128)).model())
    node = model.subgraphs[0].operators[0]
    node.builtinOptionsType, node.builtinOptions = 250, schema.SoftmaxOptionsT()
    bittrue.load(packed(model), backend="reference")
    node.builtinOptions.beta = 2
    with pytest.raises(Unsupported, match="Tanh: field 0 of its options is newer"):
        bittrue.load(packed(model))


def test_every_lacking_type_is_named():
    model = one_layer()
    x, weights, _ = model.subgraphs[0].tensors
    x.type, weights.type = schema.TensorType.STRING, schema.TensorType.COMPLEX64
    with pytest.raises(Unsupported, match="type STRING and tensors of type COMPLEX64"):
        bittrue.load(packed(model))
