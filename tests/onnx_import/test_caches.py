"""Attention with caches of keys and values, and rotary embeddings, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from support.free_sizes import only_compiled_code
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle

f32, i32, rng = np.float32, np.int32, np.random.default_rng(0)


def real(*shape):
    return rng.normal(0, 0.7, shape).astype(f32)


def grouped(count, past, lengths, *more, packed=False):
    """Four heads of 16 share two. `lengths` counts each sample's tokens, the new ones too."""
    batch = len(lengths)
    parts = [real(batch, count, size) for size in (64, 32, 32)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    caches = [None if past is None else real(batch, 2, past, 16) for _ in range(2)]
    return [*parts, *caches, i32(lengths) - 1, i32(max(lengths)), *more]


X, W, BIAS = real(2, 3, 12), real(12, 36), real(36)
HEADS, GROUPS = {"num_heads": 3}, {"num_heads": 4, "kv_num_heads": 2}
CAUSAL, TURNED = HEADS | {"unidirectional": 1}, GROUPS | {"do_rotary": 1}
FLAGS = i32([[1, 1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1, 1]])
PAST = real(2, 2, 3, 4, 4)
BYTES = (
    rng.integers(0, 256, X.shape).astype(np.uint8),
    rng.integers(-64, 64, W.shape).astype(np.int8),
)
TABLES, HALF_TABLES = [real(20, 8), real(20, 8)], [real(20, 4), real(20, 4)]
POSITIONS = np.int64([[4, 9, 2], [0, 19, 1]])

NODES = {
    "past": ("Attention", [X, W, BIAS, FLAGS, PAST], CAUSAL, 2),
    "no past": ("Attention", [X, W, BIAS, FLAGS[:, :3]], CAUSAL, 2),
    "quantized": (
        "QAttention",
        [*BYTES, BIAS, f32(0.01), f32(0.01), FLAGS, np.uint8(120), np.int8(0), PAST],
        CAUSAL,
        2,
    ),
    "two caches": ("MultiHeadAttention", [X, -X, X * X, BIAS, FLAGS, None, *PAST], CAUSAL, 3),
    "an encoder's keys": ("MultiHeadAttention", [X, *PAST, BIAS], HEADS, 1),
    "first prompt": ("GroupQueryAttention", grouped(5, None, [5, 5]), GROUPS, 3),
    "empty caches": ("GroupQueryAttention", grouped(5, 0, [5], *TABLES), TURNED, 3),
    "padded prompt": ("GroupQueryAttention", grouped(5, 9, [5, 3]), GROUPS, 3),
    "later prompt": ("GroupQueryAttention", grouped(3, 4, [7], *TABLES, packed=True), TURNED, 3),
    "one token": ("GroupQueryAttention", grouped(1, 6, [7, 4], *TABLES), TURNED, 3),
    "roomy caches": (
        "GroupQueryAttention",
        grouped(1, 12, [7, 4], *TABLES),
        TURNED | {"rotary_interleaved": 1, "scale": 0.4},
        3,
    ),
    "window and cap": (
        "GroupQueryAttention",
        grouped(4, 3, [7]),
        GROUPS | {"local_window_size": 3, "softcap": 0.5},
        3,
    ),
    "positions and bias": (
        "GroupQueryAttention",
        grouped(3, 9, [7], *TABLES, POSITIONS[:1], real(1, 4, 3, 7)),
        TURNED,
        3,
    ),
    "positions of a first prompt": (
        "GroupQueryAttention",
        grouped(3, None, [3, 3], *TABLES, POSITIONS),
        TURNED,
        3,
    ),
    "sinks": ("GroupQueryAttention", grouped(3, 4, [7], *[None] * 4, real(4)), GROUPS, 3),
    "smooth": ("GroupQueryAttention", grouped(3, 4, [7]), GROUPS | {"smooth_softmax": 1}, 3),
    "rotary": ("RotaryEmbedding", [real(2, 3, 32), POSITIONS, *TABLES], {}, 1),
    "rotary from a position": (
        "RotaryEmbedding",
        [real(2, 2, 3, 16), np.int64([5]), *HALF_TABLES],
        {"interleaved": 1, "rotary_embedding_dim": 8, "num_heads": 2},
        1,
    ),
}


def assert_close(actual, expected):
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(actual, expected, 0, 2e-6 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("backend", ["reference", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NODES)
def test_node(name, backend):
    op, operands, attributes, outputs = NODES[name]
    varying = [n for n, each in enumerate(operands) if np.ndim(each) > 2]
    varying += [5, 6] if op == "GroupQueryAttention" and backend == "reference" else []
    model, feeds = oracle.one_node(op, operands, [f32] * outputs, attributes, varying)
    actual = bittrue.load(model.SerializeToString(), backend=backend).run(feeds)
    for key, expected in oracle.run(model, feeds, oracle.UNOPTIMIZED).items():
        assert_close(actual[key], expected)


@pytest.mark.slow
def test_a_decoder_feeds_its_caches_back():
    """The lengths come from the mask, as in the models that ONNX Runtime's builder writes."""
    net = Net()
    x, mask = net.input("x", ("batch", "new", 128)), net.input("mask", ("batch", "all"), "int64")
    caches = [net.input(name, ("batch", 2, "past", 16)) for name in ("keys", "values")]
    last = net.Cast(net.Sub(net.ReduceSum(mask, np.int64([1])), np.int64(1)), to=6)
    total = net.Cast(net.Gather(net.Shape(mask), np.int64(1)), to=6)
    operands = x, "", "", *caches, last, total, *TABLES
    model = net.model(
        *net.GroupQueryAttention(*operands, outputs=3, domain="com.microsoft", **TURNED)
    )
    loaded, session = bittrue.load(model.SerializeToString()), oracle.session(model)
    keys = values = np.zeros((2, 2, 0, 16), f32)
    for count in (5, 1, 1, 1):
        mask = np.ones((2, keys.shape[2] + count), np.int64)
        feeds = {"x": real(2, count, 128), "mask": mask, "keys": keys, "values": values}
        with only_compiled_code():
            _, keys, values = results = list(loaded.run(feeds).values())
        for actual, expected in zip(results, session.run(None, feeds), strict=True):
            assert_close(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Attention", "MultiHeadAttention", "standard"])
def test_a_first_prompt_with_empty_caches_is_native(op):
    net, theirs = Net(), CAUSAL | {"domain": "com.microsoft"}
    x, mask = net.input("x", ("batch", "new", 12)), net.input("mask", ("batch", "all"), i32)
    both = net.input("past", (2, "batch", 3, "past", 4))
    caches = [net.Gather(both, np.int64(n)) for n in (0, 1)]
    if op == "Attention":
        results = net.Attention(x, W, BIAS, mask, both, outputs=2, **theirs)
    elif op == "MultiHeadAttention":
        results = net.MultiHeadAttention(x, x, x, "", mask, "", *caches, outputs=3, **theirs)
    else:
        heads = {"q_num_heads": 3, "kv_num_heads": 3}
        results = net.Attention(x, x, x, "", *caches, outputs=3, is_causal=1, **heads)
    model = net.model(*results, opset=23)
    loaded = bittrue.load(model.SerializeToString())
    for count in (1, 5):
        feeds = {"x": real(2, count, 12), "mask": np.ones((2, count), i32)}
        feeds["past"] = np.zeros((2, 2, 3, 0, 4), f32)
        with only_compiled_code():
            actual = loaded.run(feeds)
        for name, expected in oracle.run(model, feeds).items():
            assert_close(actual[name], expected)


def test_a_cache_that_is_written_in_place_is_refused():
    operands = [X, W, BIAS, None, PAST, None, i32(2)]
    model, _ = oracle.one_node("Attention", operands, [f32] * 2, HEADS)
    with pytest.raises(bittrue.Unsupported, match="'past_sequence_length' is not supported"):
        bittrue.load(model.SerializeToString())
