"""Public models and data, which are kept beside the checkout. Tests skip without them."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.models.file_objects import packed, unpacked
from support.tiers import slow

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("BITTRUE_TEST_SHARED", ROOT.parent / "shared"))

TFLITE_MODELS = (
    "mlperf_ad_float_io",
    "mlperf_ad_int8",
    "mlperf_kws_int8",
    "mlperf_resnet8_int8",
    "mlperf_vww_int8",
    "har_cnn_int8",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_224_torch_int8",
    "deeplabv3_mnv2_dm05_uint8",
    "ds_cnn_s_int16x8",
    "dtln_lstm_int8",
    "mnist_lstm_int8",
    "mobilenet_v1_224_embed_uint8",
    "mobilenet_v2_224_uint8",
    "movenet_lightning_int8",
    "person_detect_int8",
    "ssd_mobilenet_v1_uint8",
    "ssd_mobilenet_v3_int8",
)


def shared(relative):
    slow()
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs {relative} in {SHARED} (set BITTRUE_TEST_SHARED to look elsewhere)")
    return path


def downloaded(repository, name):
    """The path of a file from Hugging Face."""
    slow()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, name)
    except Exception as error:
        pytest.skip(f"needs {name} of {repository} from Hugging Face: {error!r:.200}")


def model_bytes(name):
    return shared(f"models/{name}/model.tflite").read_bytes()


def litert_bytes(name):
    """LiteRT refuses the person detector until its biases name their only axis."""
    if name != "person_detect_int8":
        return model_bytes(name)
    model = unpacked(model_bytes(name))
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0
    return packed(model)


def keyword_samples():
    """The MLPerf Tiny evaluation set: int8 features [1000, 49, 10, 1], and their labels."""
    features = np.fromfile(shared("data/eval/kws01/features.bin"), np.int8).reshape(-1, 49, 10, 1)
    rows = shared("data/eval/kws01/y_labels.csv").read_text().splitlines()
    return features, np.array([int(row.split(",")[2]) for row in rows])


def random_input(spec, seed):
    rng = np.random.default_rng(seed)
    if spec.dtype.kind == "f":
        return rng.normal(-20, 20, spec.shape).astype(spec.dtype)
    limits = np.iinfo(spec.dtype)
    return rng.integers(limits.min, limits.max, spec.shape, spec.dtype, endpoint=True)


def recorded_input(spec, number):
    """A photo for an image model. Any other model gets recorded speech features."""
    shape = spec.shape
    channels_first = len(shape) == 4 and shape[1] == 3
    is_grey = len(shape) == 4 and shape[3] == 1 and shape[1] == shape[2]
    if channels_first or is_grey or (len(shape) == 4 and shape[3] == 3):
        photo = Image.open(shared(f"data/images/{('parrot', 'owl', 'pets')[number % 3]}.jpg"))
        height, width = shape[2:] if channels_first else shape[1:3]
        pixels = np.asarray(photo.convert("L" if is_grey else "RGB").resize((width, height)))
        pixels = pixels.reshape(1, height, width, -1)
        pixels = pixels.transpose(0, 3, 1, 2) if channels_first else pixels
        return pixels if spec.dtype == np.uint8 else (pixels - 128).astype(np.int8)
    features = np.resize(keyword_samples()[0][7 * number :], shape).astype(spec.dtype)
    return features * 256 if spec.dtype == np.int16 else features
