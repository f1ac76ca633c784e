"""Public text-to-speech models, against a default session."""

import numpy as np

import bittrue
from support.oracles import onnxruntime as oracle
from support.public_models import downloaded

# "Hello, world." in each model's phonemes.
PIPER_IDS = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 8, 0, 3, 0, 35, 0, 120, 0, 62, 0]
PIPER_IDS += [122, 0, 24, 0, 17, 0, 10, 0, 2]
KOKORO_IDS = [0, 50, 83, 54, 156, 57, 135, 3, 16, 65, 156, 87, 158, 54, 46, 4, 0]


def assert_sounds_alike(model, session, feeds, tolerance):
    """The tolerance is a share of the loudest sample."""
    (expected,), (actual,) = session.run(None, feeds), model.run(feeds).values()
    assert expected.size > 2000 and expected.std() > 0.01
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max(), strict=True)
    print(f"{np.abs(actual - expected).max() / np.abs(expected).max():.1e}")


def test_piper():
    path = downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    model, session = bittrue.load(path), oracle.default_session(path)
    for ids, slowness in ((PIPER_IDS, 1), (PIPER_IDS[:15], 1.5)):
        feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)])}
        assert_sounds_alike(model, session, feeds | {"scales": np.float32([0, slowness, 0])}, 1e-3)
    feeds["scales"] = np.float32([0.667, 1, 0.8])
    np.testing.assert_array_equal(model.run(feeds)["output"], model.run(feeds)["output"])


def test_kokoro():
    """Its weights have seven bits, so the runtime's products do not saturate."""
    path = downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    model, session = bittrue.load(path), oracle.default_session(path)
    style = np.random.default_rng(0).normal(0, 0.05, (1, 256)).astype(np.float32)
    for ids, speed in ((KOKORO_IDS, 1), ([*KOKORO_IDS[:7], 0], 1.3)):
        feeds = {"input_ids": np.array([ids]), "style": style, "speed": np.float32([speed])}
        assert_sounds_alike(model, session, feeds, 1e-5)
