"""MiniLM after each of ONNX Runtime's tools for transformers, against a default session."""

import logging

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import weights_alone
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx, ort
from support.public_models import downloaded


def four_bits(source, target, **options):
    onnx.save(weights_alone(onnx.load(source), block_size=32, **options), target)


def four_bits_throughout(source, target):
    options = {"op_types_to_quantize": ("MatMul", "Gather"), "accuracy_level": 4}
    # The tool raises the opset for a table of int4, but converts no node.
    onnx.save(onnx.version_converter.convert_version(onnx.load(source), 21), target)
    four_bits(target, target, is_symmetric=True, **options)


def float16(source, target):
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False)
    model.save_model_to_file(str(target))


def optimized(source, target):
    """The tool's own first step is this session, but it imports PyTorch for that."""
    from onnxruntime.transformers.optimizer import optimize_model

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    ort.InferenceSession(source, options, disabled_optimizers=["MatMulAddFusion"])
    optimize_model(str(target), "bert", 12, 384, opt_level=0).save_model_to_file(str(target))


def optimized_int8(source, target):
    from onnxruntime.quantization import quantize_dynamic

    optimized(source, target)
    quantize_dynamic(target, target, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


# The operators that the tool must write, and the tolerance on AVX2 and on other CPUs, as a share of
# the largest output. Where rows are quantized, one last bit makes two runs drift apart.
VARIANTS = {
    four_bits: ({"MatMulNBits"}, 0, 1e-5),
    four_bits_throughout: ({"MatMulNBits", "GatherBlockQuantized"}, 0, 0.05),
    float16: ({"Cast"}, 1e-3, 1e-3),
    optimized: ({"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"}, 2e-6, 1e-5),
    optimized_int8: ({"QAttention", "QEmbedLayerNormalization"}, 0, 0.2),
}


@pytest.mark.parametrize("make", VARIANTS, ids=lambda make: make.__name__)
def test_variant(make, tmp_path):
    source, path = downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "model.onnx"
    operators, on_avx2, elsewhere = VARIANTS[make]
    logging.disable(logging.WARNING)
    try:
        make(source, path)
    finally:
        logging.disable(logging.NOTSET)
    assert operators <= {node.op_type for node in onnx.load(path).graph.node}
    model, session = bittrue.load(path), oracle.session(path)
    for batch, length in ((1, 18), (2, 7)):
        ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
        mask = np.int64(np.arange(length) < length - 2 * np.arange(batch)[:, None])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        (actual,), (expected,) = model.run(feeds).values(), session.run(None, feeds)
        limit = (on_avx2 if oracle.HAS_ONLY_AVX2 else elsewhere) * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, 0, limit, strict=True)
