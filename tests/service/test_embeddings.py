"""The OpenAI routes, through the `openai` client. ONNX Runtime gives the token vectors."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest

from support.harness.server import Server, assert_refused, serving
from support.models.graphs import weighing_model, write_repository
from support.models.text import encoder_model, hub_files, ids_of, tokenizer_json
from support.oracles.onnxruntime import ort
from support.public_models import downloaded
from support.tiers import slow

TEXTS = ["the cat sleeps", "the dog barks loudly", "cat"]
MODULES = [{"type": f"sentence_transformers.models.{x}"} for x in ("Transformer", "Normalize")]
POOLING = {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}


def token_vectors(*texts):
    """Those of the first text, in a batch with the others."""
    rows = list(map(ids_of, texts))
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    session = ort.InferenceSession(encoder_model())
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": np.sign(ids)})
    return np.float64(states[0, : len(rows[0])])


def unit(vector):
    return vector / np.linalg.norm(vector)


def assert_close(actual, expected):
    """The server rounds to float32 once."""
    np.testing.assert_allclose(actual, expected, rtol=2**-23)


def embed(client, text, **fields):
    return client.post("/v1/embeddings", json={"model": "m", "input": text, **fields})


def vector(client, text, **fields):
    response = embed(client, text, **fields)
    assert response.status_code == 200, response.text
    return response.json()["data"][0]["embedding"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    slow()
    files = hub_files("m/") | {"weigh.tflite": weighing_model()}
    files |= hub_files("bad/") | {"bad/tokenizer.json": "{"}
    with Server(write_repository(tmp_path_factory.mktemp("text"), files), "--api-key=k") as server:
        server.until_ready().http.headers["Authorization"] = "Bearer k"
        http = openai.DefaultHttpxClient(trust_env=False)
        server.openai = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", http_client=http)
        yield server


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_the_default_is_the_mean_at_unit_length(server, options):
    reply = server.openai.embeddings.create(model="m", input=TEXTS, **options)
    assert [each.index for each in reply.data] == [0, 1, 2]
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == ("m", 14, 14)
    for text, each in zip(TEXTS, reply.data, strict=True):
        assert_close(each.embedding, unit(token_vectors(text).mean(0)))


def test_an_embedding_never_depends_on_its_batch(server):
    assert (token_vectors(*TEXTS) != token_vectors(TEXTS[0])).any()
    alone = {text: vector(server.http, text) for text in TEXTS}
    batches = [list(np.random.default_rng(n).choice(TEXTS, n + 1)) for n in range(12)]
    with ThreadPoolExecutor(4) as callers:
        replies = callers.map(
            lambda x: server.openai.embeddings.create(model="m", input=x), batches
        )
        for texts, reply in zip(batches, replies, strict=True):
            assert [each.embedding for each in reply.data] == [alone[text] for text in texts]


def test_models_are_listed(server):
    assert [each.id for each in server.openai.models.list()] == ["m"]
    assert server.openai.models.retrieve("m").id == "m"
    with pytest.raises(openai.NotFoundError, match="unknown model 'gpt'"):
        server.openai.embeddings.create(model="gpt", input="cat")


def test_dimensions_tokens_and_the_only_model(server):
    mean = token_vectors("cat").mean(0)
    assert_close(vector(server.http, "cat", dimensions=3), unit(mean[:3]))
    for tokens in (ids_of("cat"), [ids_of("cat")]):
        assert_close(vector(server.http, tokens, model=None), unit(mean))


def test_a_long_text_is_refused_unless_truncation_is_asked_for(server):
    fits = vector(server.http, "cat dog " * 3)
    for text, length in (("cat dog " * 3 + "the", "9 tokens"), ("cat dog " * 10**5, "characters")):
        assert_refused(embed(server.http, ["cat", text]), 400, "input[1]", length, "8 tokens")
        assert vector(server.http, text, truncate=True) == fits


@pytest.mark.parametrize(
    ("fields", "status", "fragment"),
    [
        ({"input": []}, 400, "empty"),
        ({"input": [[]]}, 400, "no tokens"),
        ({"input": ["cat", 3]}, 400, "input"),
        ({"input": "\ud800"}, 400, "input"),
        ({"input": [2, 50_000]}, 400, "vocabulary"),
        ({"input": ["cat"] * 2049}, 413, "2,048"),
        ({"dimensions": 7}, 400, "has 6"),
        ({"encoding_format": "int8"}, 400, "encoding_format"),
        ({"model": "weigh"}, 400, "no tokenizer.json"),
        ({"model": "bad"}, 400, "tokenizer.json: "),
        ({"model": "hf://owner/repo"}, 404, "unknown model"),
    ],
)
def test_refusals(server, fields, status, fragment):
    body = json.dumps({"model": "m", "input": "cat", **fields})
    assert_refused(server.http.post("/v1/embeddings", content=body), status, fragment)


@pytest.mark.parametrize(
    ("modules", "pooling", "config", "formula"),
    [
        (None, None, "pooling = 'cls'\nnormalize = false", lambda x: x[0]),
        (None, None, "pooling = 'lasttoken'", lambda x: unit(x[-1])),
        ([POOLING], {"pooling_mode_max_tokens": True}, "pooling = 'cls'", lambda x: x.max(0)),
        (
            [*MODULES, POOLING],
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_cls_token": True},
            "normalize = false",
            lambda x: unit(np.r_[x[0], x.sum(0) / 5**0.5]),
        ),
        (
            [POOLING],
            {"pooling_mode": "weightedmean"},
            "",
            lambda x: np.average(x, 0, [1, 2, 3, 4, 5]),
        ),
    ],
)
def test_pooling_follows_the_side_files(tmp_path, modules, pooling, config, formula):
    files = hub_files("m/") | {"m/config.toml": config}
    if modules:
        files["m/modules.json"], files["m/1_Pooling/config.json"] = map(
            json.dumps, (modules, pooling)
        )
        files["m/sentence_bert_config.json"] = '{"max_seq_length": 5}'
    with serving(write_repository(tmp_path, files)) as client:
        assert_close(vector(client, TEXTS[0]), formula(token_vectors(TEXTS[0])))
        assert embed(client, TEXTS[1]).status_code == (400 if modules else 200)


def test_a_model_of_fixed_length_is_padded_and_the_padding_is_not_pooled(tmp_path):
    files = {"m.onnx": encoder_model(5), "tokenizer.json": tokenizer_json()}
    files["config.toml"] = "max_tokens = 99\ntruncate = true"
    with serving(write_repository(tmp_path, files), max_elements=13) as client:
        assert_close(vector(client, "cat"), unit(token_vectors("cat", "cat cat cat").mean(0)))
        assert vector(client, TEXTS[1]) == vector(client, "the dog barks")
        assert_refused(embed(client, TEXTS), 413, "--max-elements")
        (statistics,) = client.get("/v2/models/m/stats").json()["model_stats"]
    assert (statistics["inference_count"], statistics["inference_stats"]["fail"]["count"]) == (3, 1)


def test_what_stops_embeddings_does_not_stop_tensors(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    dense = json.dumps([{"type": "sentence_transformers.models.Dense"}])
    files = hub_files("m/") | hub_files("dense/") | {"dense/modules.json": dense}
    with serving(write_repository(tmp_path, files)) as client:
        assert client.get("/v2/models/m/ready").status_code == 200
        assert_refused(embed(client, "cat"), 501, "pip install 'bittrue[text]'")
        assert_refused(embed(client, "cat", model="dense"), 501, "'Dense'")


def test_real_sentence_transformers_files(tmp_path):
    """That model's card says: the mean, at unit length, of up to 256 tokens."""
    files = hub_files("m/") | {"m/config.toml": "pooling = 'cls'\nnormalize = false"}
    for name in ("modules.json", "1_Pooling/config.json", "sentence_bert_config.json"):
        path = downloaded("sentence-transformers/all-MiniLM-L6-v2", name)
        files[f"m/{name}"] = Path(path).read_bytes()
    with serving(write_repository(tmp_path, files)) as client:
        assert_close(vector(client, TEXTS[0]), unit(token_vectors(TEXTS[0]).mean(0)))
        assert [embed(client, "cat " * n).status_code for n in (254, 255)] == [200, 400]


def test_a_bad_text_is_named_by_its_index(client):
    for text, why in (("null", "input[1] is neither"), (r'"a\ud800"', "input[1] has a lone")):
        body = f'{{"input": ["a", {text}]}}'
        assert_refused(client.post("/v1/embeddings", content=body), 400, why)


def test_a_hub_model_is_retrieved_by_its_owner_and_name(tmp_path):
    folder = "models--owner--tiny/snapshots/c0ffee/"
    with serving(write_repository(tmp_path, hub_files(folder)) / folder) as client:
        assert client.get("/v1/models/owner%2Ftiny").json()["id"] == "tiny"
