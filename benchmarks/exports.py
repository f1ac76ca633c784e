"""Models that are made as users make them, with each tool's defaults. They are kept in a folder."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx

from keras_lstm import keras_lstm

FOLDER = Path(__file__).resolve().parents[1] / "build/exports"
MINILM = "Xenova/all-MiniLM-L6-v2"
_NEEDS = {
    "export_torch": ("torch==2.13.0", "transformers==4.46.3", "onnx", "onnxruntime"),
    "export_keras": ("tensorflow-cpu==2.22.0",),
}


def exported(folder: Path, file: str) -> Path:
    """Installs the tool that writes it in an environment of its own."""
    script = "export_keras" if file.endswith(".tflite") else "export_torch"
    if not (folder / file).exists():
        python = folder / script / "bin/python"
        subprocess.run([sys.executable, "-m", "venv", folder / script], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_NEEDS[script]], check=True)
        subprocess.run([python, Path(__file__).with_name(f"{script}.py"), folder], check=True)
    return folder / file


def minilm(file: str = "onnx/model_quantized.onnx") -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, file))


def _minilm_in_four_bits(folder: Path) -> Path:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if not (path := folder / "minilm_4bit.onnx").exists():
        logging.disable(logging.INFO)
        quantizer = MatMulNBitsQuantizer(onnx.load(minilm("onnx/model.onnx")))
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    return path


def _recurrent(is_fused: bool, folder: Path) -> Path:
    (path := folder / f"lstm_{'fused' if is_fused else 'loops'}.tflite").write_bytes(
        keras_lstm(is_fused=is_fused)
    )
    return path


def _file(name: str) -> Callable[[Path], Path]:
    return partial(exported, file=name)


FULL_INT8, PARTLY_QUANTIZED, FLOAT32 = "full int8", "partly quantized", "float32"
# By kind and name: from the folder to the file.
MODELS: dict[str, dict[str, Callable[[Path], Path]]] = {
    FULL_INT8: {
        "ResNet-50": _file("ResNet50_int8.tflite"),
        "Inception v3": _file("InceptionV3_int8.tflite"),
        "DenseNet-121": _file("DenseNet121_int8.tflite"),
    },
    PARTLY_QUANTIZED: {
        "ResNet-18, quantize_static": _file("resnet18_224_static.onnx"),
        "ResNet-18, quantize_dynamic": _file("resnet18_224_dynamic.onnx"),
        "MobileNet v2, dynamic-range": _file("MobileNetV2_dynamic.tflite"),
        "EfficientNet-B0, dynamic-range": _file("EfficientNetB0_dynamic.tflite"),
        "Dense and LSTM, dynamic-range": partial(_recurrent, False),
        "Dense and fused LSTM, dynamic-range": partial(_recurrent, True),
        "MiniLM, quantize_dynamic": lambda _folder: minilm(),
        "MiniLM, 4-bit": _minilm_in_four_bits,
    },
    FLOAT32: {
        "ResNet-18, float32": _file("resnet18_224_float.onnx"),
        "MobileNet v2, float32": _file("MobileNetV2_float32.tflite"),
        "MiniLM, float32": lambda _folder: minilm("onnx/model.onnx"),
    },
}
