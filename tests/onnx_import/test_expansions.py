"""Operators that are expanded into simpler ones, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from support.oracles import onnxruntime as oracle

f32, rng = np.float32, np.random.default_rng(0)


def real(*shape):
    return rng.normal(0, 0.5, shape).astype(f32)


def whole(dtype, low, high, *shape):
    return rng.integers(low, high, shape).astype(dtype)


X, W, BIAS, HEADS = real(2, 5, 12), real(12, 36), real(36), {"num_heads": 3}
LENGTHS, FLAGS = np.int32([5, 3]), np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
IDS = whole("int32", 0, 9, 2, 5), whole("int32", 0, 2, 2, 5)
TABLES = (9, 12), (7, 12), (2, 12), (12,), (12,)
# No pair of products saturates the runtime's sums on a CPU without VNNI.
BYTES = whole("uint8", 0, 256, 2, 5, 12), whole("int8", -64, 64, 12, 36)

NODES = [
    ("Attention", [X, W, BIAS], HEADS),
    ("Attention", [X, W, BIAS, LENGTHS], HEADS | {"unidirectional": 1}),
    ("Attention", [X, W, BIAS, FLAGS, None, real(1, 3, 5, 5)], HEADS | {"scale": 0.3}),
    ("Attention", [X, W, BIAS, FLAGS], HEADS | {"qkv_hidden_sizes": [9, 9, 18]}),
    ("QAttention", [*BYTES, BIAS, f32(0.01), np.abs(BIAS) / 50, FLAGS, np.uint8(120)], HEADS),
    ("MultiHeadAttention", [X, real(2, 5, 12), real(2, 5, 12), BIAS, FLAGS], HEADS),
    ("MultiHeadAttention", [X, real(2, 7, 12), real(2, 7, 6)], HEADS),
    ("EmbedLayerNormalization", [*IDS, *(real(*each) for each in TABLES), FLAGS], {}),
    (
        "QEmbedLayerNormalization",
        [
            *IDS,
            *(whole("uint8", 0, 256, *each) for each in TABLES),
            FLAGS,
            *f32([0.01, 0.02, 0.005, 0.004, 0.003]),
            *np.uint8([120, 130, 100, 3, 128]),
        ],
        {},
    ),
    ("DynamicQuantizeMatMul", [X, BYTES[1], np.abs(BIAS), None, BIAS], {}),
    ("FusedMatMul", [X, real(2, 7, 12)], {"transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [X, real(2, 5, 4)], {"transBatchA": 1, "transBatchB": 1, "transA": 1}),
    ("BiasGelu", [X, real(12)], {}),
    ("FastGelu", [X, real(12)], {}),
    ("QuickGelu", [X], {"alpha": 1.3}),
    ("Einsum", [X, real(12, 3)], {"equation": "...d, dk"}),
    ("Einsum", [X, real(2, 4, 12)], {"equation": "bid,bjd->jbi"}),
    ("Einsum", [X, real(5, 3), real(3, 7, 12)], {"equation": "bid,ik,kzd->b"}),
    ("Einsum", [X, real(3)], {"equation": "bid,k->kdb"}),
]
# A quantizer follows these in an optimized model.
EXACT = (
    "QAttention",
    "QEmbedLayerNormalization",
    "EmbedLayerNormalization",
    "DynamicQuantizeMatMul",
)


@pytest.mark.parametrize(("op", "operands", "attributes"), NODES, ids=[each[0] for each in NODES])
def test_node(op, operands, attributes):
    dtypes = ["float32", "int32"] if "Embed" in op else ["float32"]
    model, feeds = oracle.one_node(op, operands, dtypes, attributes)
    actual = bittrue.load(model.SerializeToString(), backend="reference").run(feeds)
    for name, expected in oracle.run(model, feeds, oracle.UNOPTIMIZED).items():
        limit = 0 if op in EXACT and oracle.USES_AVX2 else 2e-6 * np.abs(expected).max()
        np.testing.assert_allclose(actual[name], expected, 0, limit, strict=True)
