"""A tiny sentence encoder, laid out as on Hugging Face."""

import json

import numpy as np

from support.models.onnx_models import Net

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "dog", "sleeps", "barks", "loudly"]
# Wider for later words, so that a text's range depends on its words.
TABLE = np.float32(np.random.default_rng(0).normal(size=(10, 6)) * np.arange(1, 11)[:, None])


def ids_of(text):
    return [2, *(WORDS.index(each) for each in text.split()), 3]


def encoder_model(length="length"):
    """Like a dynamically quantized model, it takes one scale from the whole batch."""
    net, shape = Net(), ["batch", length]
    ids, mask = (net.input(name, shape, "int64") for name in ("input_ids", "attention_mask"))
    kept = net.Unsqueeze(net.Cast(mask, to=1), np.array([2]))
    quantized, scale, _ = net.DynamicQuantizeLinear(net.Gather(TABLE, ids), outputs=3)
    values = net.Sub(net.Cast(quantized, to=1), np.float32(128))
    return net.model(net.Mul(net.Mul(values, scale), kept)).SerializeToString()


def tokenizer_json():
    """Like many real ones, it asks for padding and truncation."""
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_to_multiple_of": None}
    words = {"type": "WordLevel", "vocab": {x: n for n, x in enumerate(WORDS)}}
    return json.dumps(
        {
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst"}
            | {"stride": 0},
            "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
            "added_tokens": [],
            "normalizer": None,
            "pre_tokenizer": {"type": "Whitespace"},
            "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
            "decoder": None,
            "model": words | {"unk_token": "[UNK]"},
        }
    )


def hub_files(folder=""):
    files = {
        "onnx/model.onnx": b"the float model, which is never read",
        "onnx/model_quantized.onnx": encoder_model(),
        "tokenizer.json": tokenizer_json(),
        "config.json": '{"max_position_embeddings": 8}',
        "tokenizer_config.json": '{"model_max_length": 1e30}',
    }
    return {f"{folder}{name}": content for name, content in files.items()}
