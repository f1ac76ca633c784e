# mypy: ignore-errors
"""An embeddings server as people write one: FastAPI, tokenizers and ONNX Runtime."""

import base64
import os
from pathlib import Path

import numpy as np
import onnxruntime
from fastapi import FastAPI
from pydantic import BaseModel
from tokenizers import Padding, Tokenizer

onnxruntime.disable_telemetry_events()
model = Path(os.environ["MODEL"])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ["THREADS"])
session = onnxruntime.InferenceSession(model, options)
tokenizer = Tokenizer.from_file(model.parent.parent / "tokenizer.json").compile()
app = FastAPI()


class Texts(BaseModel):
    input: list[str]


@app.get("/v2/health/ready")
def ready():
    return {}


@app.post("/v1/embeddings")
def embeddings(texts: Texts):
    # To the longest in the request, and not to the 128 tokens that the file asks for.
    encodings = tokenizer.encode_batch(texts.input, padding=Padding())
    ids = np.array([each.ids for each in encodings])
    mask = np.array([each.attention_mask for each in encodings])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (session.run(None, feeds)[0] * mask[..., None].astype(np.float32)).sum(1)
    vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return {"data": [{"embedding": base64.b64encode(each).decode()} for each in vectors]}
