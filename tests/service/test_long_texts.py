"""MiniLM at the edge of what it takes, under the default limits."""

import shutil

import numpy as np
import pytest

from support.harness.server import assert_refused, serving
from support.public_models import downloaded


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    folder = tmp_path_factory.mktemp("minilm")
    shutil.copy(path, folder / "minilm.onnx")
    with serving(folder) as client:
        yield client


def infer(client, *shape):
    inputs = [
        {"name": name, "datatype": "INT64", "shape": shape, "data": [1] * np.prod(shape)}
        for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    body = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    return client.post("/v2/models/minilm/infer", json=body)


def test_32_texts_of_512_tokens_fit(client):
    response = infer(client, 32, 512)
    assert response.status_code == 200, response.text
    header = int(response.headers["Inference-Header-Content-Length"])
    assert len(response.content) - header == 32 * 512 * 384 * 4


def test_too_long_a_text_is_refused_in_its_own_terms(client):
    assert_refused(infer(client, 1, 600), 400, "input_ids", "600", "512")
