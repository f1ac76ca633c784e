"""A dynamically quantized sentence encoder from Hugging Face, at any batch size and length."""

import itertools
import shutil

import numpy as np
import pytest

import bittrue
from bittrue.native import jit
from support.free_sizes import only_compiled_code
from support.harness.server import serving
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx
from support.public_models import downloaded

tokenizers = pytest.importorskip("tokenizers")

SENTENCES = [
    "Hello.",
    "The cat sleeps on the warm windowsill.",
    "A kitten naps in the sun by the window.",
    "Interest rates rose again in the third quarter, and bond prices fell accordingly.",
    "Integer arithmetic gives the same answer on every processor.",
    "Where is the nearest railway station?",
    "Whisk the eggs with sugar until pale, fold in the flour, and bake for twenty minutes.",
    "The committee postponed its decision because two of its members had missed their train, "
    "and nobody else had read the report on the harbour's new lighthouse.",
]


def download(name):
    return downloaded("Xenova/all-MiniLM-L6-v2", name)


@pytest.fixture(scope="module")
def path():
    return download("onnx/model_quantized.onnx")


@pytest.fixture(scope="module")
def model(path):
    return bittrue.load(path)


@pytest.fixture(scope="module")
def tokenize():
    tokenizer = tokenizers.Tokenizer.from_file(download("tokenizer.json")).compile()

    def feeds(sentences):
        # The file pads every sentence to 128 tokens, with the token 0.
        rows = [np.trim_zeros(np.int64(tokenizer.encode(each).ids)) for each in sentences]
        ids = np.stack([np.pad(each, (0, max(map(len, rows)) - len(each))) for each in rows])
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}

    return feeds


def embeddings(states, feeds):
    sums = (states * feeds["attention_mask"][..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("profile", "level"),
    [("onnxruntime", oracle.DEFAULT), ("onnxruntime-unoptimized", oracle.UNOPTIMIZED)],
)
def test_sentences_get_the_runtimes_embeddings(path, tokenize, profile, level):
    """With AVX-512 the runtime has another softmax, and one flipped value makes two runs drift."""
    model = bittrue.load(path, profile)
    session = oracle.session(oracle.with_unsigned_weights(onnx.load(path)), level)
    for feeds in map(tokenize, (SENTENCES[:1], SENTENCES[1:4], SENTENCES[4:])):
        ours, theirs = model.run(feeds)["last_hidden_state"], session.run(None, feeds)[0]
        assert np.abs(embeddings(ours, feeds) - embeddings(theirs, feeds)).mean() < 0.005
        if oracle.USES_AVX2:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("threads", "batch", "length"), [(1, 1, 5), (2, 3, 21), (2, 1, 131)])
def test_every_way_to_run_gives_the_same_bits(path, threads, batch, length):
    """A last bit can flip a quantized value."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.int64(np.arange(length) < length - 2 * np.arange(1, batch + 1)[:, None])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    model = bittrue.load(path, threads=threads)
    with only_compiled_code():
        first = model.run(feeds)
    others = [model.trace(feeds)]
    if length < 10:
        others.append(bittrue.load(path, backend="reference").run(feeds))
    if oracle.USES_AVX2:
        others.append(oracle.run(path, feeds))
    for each in others:
        np.testing.assert_array_equal(each["last_hidden_state"], first["last_hidden_state"])


def test_similar_sentences_get_similar_embeddings(model, tokenize):
    feeds = tokenize(SENTENCES[1:4])
    cat, kitten, rates = embeddings(model.run(feeds)["last_hidden_state"], feeds)
    assert cat @ kitten > cat @ rates + 0.3


def test_a_new_shape_compiles_nothing(model, tokenize, monkeypatch):
    model.run(tokenize(SENTENCES[:1]))
    monkeypatch.setattr(jit, "compile_source", lambda *_: pytest.fail("LLVM ran again"))
    for shape in itertools.product((1, 2, 3), (1, 2, 5, 7)):
        feeds = {each.name: np.ones(shape, np.int64) for each in model.inputs}
        assert model.run(feeds)["last_hidden_state"].shape == (*shape, 384)


def test_it_is_served(path, model, tokenize, tmp_path):
    shutil.copy(path, tmp_path / "minilm.onnx")
    with serving(tmp_path) as client:
        metadata = client.get("/v2/models/minilm").json()
        assert metadata["platform"] == "onnx_onnxv1"
        assert [each["shape"] for each in metadata["inputs"]] == [[-1, -1]] * 3
        assert metadata["outputs"][0]["shape"] == [-1, -1, 384]
        for feeds in map(tokenize, (SENTENCES[:1], SENTENCES[1:4])):
            inputs = [
                {"name": name, "datatype": "INT64", "shape": x.shape, "data": x.tolist()}
                for name, x in feeds.items()
            ]
            reply = client.post("/v2/models/minilm/infer", json={"inputs": inputs}).json()
            (output,) = reply["outputs"]
            states = np.float32(output["data"]).reshape(output["shape"])
            np.testing.assert_array_equal(states, model.run(feeds)["last_hidden_state"])
