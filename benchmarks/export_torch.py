"""Exports distilgpt2 and ResNet-18 from their Hugging Face weights, as users do.

It runs in an environment of its own, with PyTorch: `exports.py` makes that. The models are then
quantized by ONNX Runtime's tools, with their defaults.
"""

# mypy: disable-error-code="import-not-found"

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModelForCausalLM

LAYERS = 6


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """With the inputs and outputs that Optimum gives a model with past keys and values."""

    def __init__(self) -> None:
        super().__init__()
        name = "distilbert/distilgpt2"
        self.model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        result = self.model(ids, pairs, attention_mask=mask, position_ids=positions)
        return result.logits, *(each for pair in result.past_key_values for each in pair)


class ResNet18(torch.nn.Module):  # type: ignore[misc]
    """timm's own class needs torchvision, and so a build of PyTorch for CUDA."""

    def __init__(self) -> None:
        super().__init__()
        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        self.layers = torch.nn.ModuleDict({"fc": torch.nn.Linear(512, 1000)})
        self.layers["fc"].load_state_dict({x: weights[f"fc.{x}"] for x in ("weight", "bias")})
        for key, filters in weights.items():
            if filters.ndim == 4:
                name, (outputs, inputs, side, _) = key.removesuffix(".weight"), filters.shape
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                stride = 2 if inputs != outputs else 1
                layer = torch.nn.Sequential(
                    torch.nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False),
                    torch.nn.BatchNorm2d(outputs),
                )
                layer[0].load_state_dict({"weight": filters})
                layer[1].load_state_dict({x: weights[f"{norm}.{x}"] for x in layer[1].state_dict()})
                self.layers[name.replace(".", "_")] = layer

    def forward(self, x: Any) -> Any:
        layers = self.layers
        x = functional.max_pool2d(layers["conv1"](x).relu(), 3, 2, 1)
        for block in (f"layer{stage}_{n}" for stage in range(1, 5) for n in range(2)):
            y = layers[f"{block}_conv2"](layers[f"{block}_conv1"](x).relu())
            shortcut = f"{block}_downsample_0"
            x = (y + (layers[shortcut](x) if shortcut in layers else x)).relu()
        return layers["fc"](functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Calibration:
    def __init__(self) -> None:
        self._images = self._smooth_images()

    def get_next(self) -> dict[str, Any] | None:
        return next(self._images, None)

    def _smooth_images(self) -> Iterator[dict[str, Any]]:
        for seed in range(8):
            coarse = np.random.default_rng(seed).normal(size=(1, 3, 28, 28)).astype(np.float32)
            yield {"image": coarse.repeat(8, 2).repeat(8, 3)}


def export_decoder(folder: Path) -> None:
    pairs = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
    past, present = ([f"{side}.{x}" for x in pairs] for side in ("past_key_values", "present"))
    axes = {
        name: {0: "batch_size", 1: "sequence_length"}
        for name in ("input_ids", "position_ids", "logits")
    }
    axes["attention_mask"] = {0: "batch_size", 1: "total_length"}
    axes |= {name: {0: "batch_size", 2: "past_length"} for name in past}
    axes |= {name: {0: "batch_size", 2: "total_length"} for name in present}
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    torch.onnx.export(
        Decoder().eval(),
        (ids, mask, ids * 2, *(torch.zeros(2, 12, 5, 64) for _ in past)),
        folder / "distilgpt2_float.onnx",
        input_names=["input_ids", "attention_mask", "position_ids", *past],
        output_names=["logits", *present],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    quantization.quantize_dynamic(folder / "distilgpt2_float.onnx", folder / "distilgpt2.onnx")


def export_resnet(folder: Path) -> None:
    torch.onnx.export(
        ResNet18().eval(),
        (torch.zeros(1, 3, 224, 224),),
        folder / "resnet18_float.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch_size", 2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )
    # With int8 activations, the runtime keeps the convolutions beside a residual in float32.
    quantization.quantize_static(
        folder / "resnet18_float.onnx",
        folder / "resnet18.onnx",
        Calibration(),
        activation_type=quantization.QuantType.QUInt8,
    )


def export_fixed_resnet(folder: Path) -> None:
    source, image = folder / "resnet18_224_float.onnx", torch.zeros(1, 3, 224, 224)
    options = {"input_names": ["image"], "opset_version": 17, "dynamo": False}
    torch.onnx.export(ResNet18().eval(), (image,), source, **options)
    quantization.quantize_static(source, folder / "resnet18_224_static.onnx", Calibration())
    quantization.quantize_dynamic(source, folder / "resnet18_224_dynamic.onnx")


if __name__ == "__main__":
    export_resnet(Path(sys.argv[1]))
    export_fixed_resnet(Path(sys.argv[1]))
    export_decoder(Path(sys.argv[1]))
