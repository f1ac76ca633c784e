"""The real ONNX Runtime, as an oracle that is exact on any CPU."""

import os

import llvmlite.binding as llvm
import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
ort.disable_telemetry_events()

UNOPTIMIZED = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
EXTENDED = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
DEFAULT = ort.GraphOptimizationLevel.ORT_ENABLE_ALL

# With AVX-512 the runtime has another softmax.
_FEATURES = llvm.get_host_cpu_features()
USES_AVX2 = bool(_FEATURES.get("avx2") and not _FEATURES.get("avx512f"))
# With VNNI, the lanes of MatMulNBits hold other products.
HAS_ONLY_AVX2 = USES_AVX2 and not _FEATURES.get("avxvnni")

_WEIGHTS_AND_ZERO_POINT = {
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "MatMulInteger": (1, 3),
    "ConvInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "DynamicQuantizeMatMul": (1, 3),
}


def session(model, level=DEFAULT, optimized_path=None):
    """`model` is a path, bytes or a ModelProto.

    Without VNNI, products of uint8 and int8 saturate in pairs. The option set here makes constant
    weights uint8 on such a CPU. It is a graph pass: at UNOPTIMIZED, use `with_unsigned_weights`.
    """
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    if optimized_path:
        options.optimized_model_filepath = str(optimized_path)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, feeds, level=DEFAULT):
    """The outputs by name."""
    loaded = session(model, level)
    names = [each.name for each in loaded.get_outputs()]
    return dict(zip(names, loaded.run(None, feeds), strict=True))


def default_session(model, optimized_path=None):
    """What a user gets on this CPU, on one thread. Its byte products may saturate."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(optimized_path or "")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def as_on_vnni(model, folder):
    """The graph of a default session, with weights that cannot saturate. Run it UNOPTIMIZED.

    The option that `session` sets will not do here: it retypes constants before groups are fused.
    """
    default_session(model, folder / "optimized.onnx")
    return with_unsigned_weights(onnx.load(folder / "optimized.onnx"))


def with_unsigned_weights(model):
    """A copy whose constant int8 weights and zero points are 128 higher, where they meet uint8."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = {each.name: each for each in model.graph.initializer}

    def constant(node, position):
        name = node.input[position] if position < len(node.input) else ""
        return onnx.numpy_helper.to_array(constants[name]) if name in constants else None

    for number, node in enumerate(model.graph.node):
        if (positions := _WEIGHTS_AND_ZERO_POINT.get(node.op_type)) is None:
            continue
        weights, zero_point = (constant(node, position) for position in positions)
        input_zero_point = constant(node, 4 if node.op_type == "MatMulIntegerToFloat" else 2)
        is_signed = input_zero_point is not None and input_zero_point.dtype == np.int8
        if is_signed or weights is None or weights.dtype != np.int8:
            continue
        node.input.extend([""] * (positions[1] + 1 - len(node.input)))
        if zero_point is None and node.input[positions[1]]:
            continue
        for position, values in zip(positions, (weights, zero_point), strict=True):
            raised = np.asarray((0 if values is None else values) + np.int16(128)).astype(np.uint8)
            node.input[position] = name = f"unsigned_{number}_{position}"
            model.graph.initializer.append(onnx.numpy_helper.from_array(raised, name))
    return model


def one_node(op, inputs, output_dtypes, attributes=None, varying=(0,), opset=21):
    """A model and its feeds. `inputs` are arrays or None; those not in `varying` are constants."""
    helper = onnx.helper
    names = ["" if each is None else f"input{n}" for n, each in enumerate(inputs)]
    feeds = {names[n]: np.asarray(inputs[n]) for n in varying}
    outputs = [f"output{n}" for n in range(len(output_dtypes))]

    def declared(name, dtype, shape=None):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    # ONNX has an Attention of its own, from opset 23.
    domain = "" if onnx.defs.has(op, opset) else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes or {})],
        op,
        [declared(name, x.dtype, x.shape) for name, x in feeds.items()],
        list(map(declared, outputs, output_dtypes)),
        [
            onnx.numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, inputs, strict=True)
            if name and name not in feeds
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run_node(op, inputs, output_dtypes, attributes=None, varying=(0,)):
    """The list of one node's outputs."""
    model, feeds = one_node(op, inputs, output_dtypes, attributes, varying)
    return list(run(with_unsigned_weights(model), feeds, UNOPTIMIZED).values())
