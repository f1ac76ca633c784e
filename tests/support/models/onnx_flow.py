"""Subgraphs for `Net`, and a comparison of whole models with ONNX Runtime."""

import itertools

import numpy as np

import bittrue
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx

_scopes = itertools.count()


def subgraph(build, **inputs):
    """`build(net, *inputs)` gives the outputs. Each input is a datatype and a shape."""
    net, scope = Net(), f"scope{next(_scopes)}/"
    results = build(
        net, *(net.input(name, shape, dtype) for name, (dtype, shape) in inputs.items())
    )
    outputs, made = [], {name for node in net.nodes for name in node.output}
    for each in [results] if isinstance(results, str) else results:
        outputs.append(each if each in made - {*outputs} else net.Identity(each))
    infos = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = onnx.helper.make_graph(net.nodes, scope, net.inputs, infos, net.constants)
    own = {*(x for node in net.nodes for x in node.output), *(x.name for x in net.constants)}
    _rename(graph, {name: scope + name for name in own})
    return graph


def _rename(graph, names):
    for each in (*graph.initializer, *graph.output):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def named(net, value, name):
    """Subgraphs number their tensors as their graph does, so what they read needs a name."""
    net.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
    return name


def typed_model(net, *outputs, opset=17, functions=()):
    """With the datatypes that ONNX infers for the outputs."""
    model = net.model(*outputs, opset=opset)
    model.functions.extend(functions)
    model.opset_import.extend(
        onnx.helper.make_opsetid(domain, 1)
        for domain in {x.domain for x in functions} - {x.domain for x in model.opset_import}
    )
    for each in model.graph.output:
        each.ClearField("type")
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {x.name: x.type.tensor_type.elem_type for x in (*inferred.output, *inferred.value_info)}
    for each in model.graph.output:
        each.type.tensor_type.elem_type = types.get(each.name) or onnx.TensorProto.FLOAT
    return model


def assert_like_the_runtime(model, requests, tolerance=0.0, backends=("reference", "auto")):
    """Gives the last model loaded, and the runtime's results."""
    session = oracle.session(model)
    names = [each.name for each in session.get_outputs()]
    wanted = [dict(zip(names, session.run(None, feeds), strict=True)) for feeds in requests]
    for backend in backends:
        loaded = bittrue.load(model.SerializeToString(), backend=backend, threads=1)
        for feeds, expected in zip(requests, wanted, strict=True):
            for name, values in loaded.run(feeds).items():
                if tolerance and values.dtype.kind == "f":
                    np.testing.assert_allclose(
                        values, expected[name], tolerance, tolerance, strict=True
                    )
                else:
                    np.testing.assert_array_equal(values, expected[name], strict=True)
    return loaded, wanted
