"""Trains the bundled digit classifier and writes it as an int8 .tflite file. Run `make demo`.

The data is the 1,797 8x8 images that ship with scikit-learn, from "Optical Recognition of
Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import bittrue
from bittrue import Quantization, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph, Node
from bittrue.tensor import Array

FOLDER = Path(__file__).resolve().parents[1] / "service/bittrue_service/demo/digits"
LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FILTERS, EPOCHS, BATCH, HELD_OUT = 16, 60, 32, 360
BRIGHTEST = 16


class Network:
    """A 3x3 convolution with ReLU, 2x2 average pooling, and a fully connected layer."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.filters = rng.normal(0, 0.4, (FILTERS, 9))
        self.filter_bias = np.zeros(FILTERS)
        self.weights = rng.normal(0, 0.05, (10, 16 * FILTERS))
        self.bias = np.zeros(10)

    def forward(self, images: Array) -> tuple[Array, Array, Array, Array]:
        padded = np.pad(images / BRIGHTEST, ((0, 0), (1, 1), (1, 1)))
        patches = sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, 9)
        features = np.maximum(patches @ self.filters.T + self.filter_bias, 0)
        pooled = features.reshape(-1, 4, 2, 4, 2, FILTERS).mean((2, 4)).reshape(len(images), -1)
        return patches, features, pooled, pooled @ self.weights.T + self.bias

    def gradients(self, images: Array, digits: Array) -> list[Array]:
        """Of the mean cross-entropy, in the order of `parameters`."""
        patches, features, pooled, logits = self.forward(images)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        at_logits = (odds / odds.sum(1, keepdims=True) - np.eye(10)[digits]) / len(images)
        at_pooled = (at_logits @ self.weights).reshape(-1, 4, 4, FILTERS) / 4
        at_features = at_pooled.repeat(2, 1).repeat(2, 2).reshape(-1, FILTERS) * (features > 0)
        return [at_features.T @ patches, at_features.sum(0), at_logits.T @ pooled, at_logits.sum(0)]

    @property
    def parameters(self) -> list[Array]:
        return [self.filters, self.filter_bias, self.weights, self.bias]


def train(images: Array, digits: Array, rng: np.random.Generator) -> Network:
    network = Network(rng)
    velocities = [np.zeros_like(each) for each in network.parameters]
    for epoch in range(EPOCHS):
        rate = 0.1 * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            gradients = network.gradients(images[batch], digits[batch])
            for value, velocity, slope in zip(
                network.parameters, velocities, gradients, strict=True
            ):
                velocity[...] = 0.9 * velocity - rate * (slope + 1e-4 * value)
                value += velocity
    return network


def covering(values: Array) -> Quantization:
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = (high - low) / 255
    return Quantization(scale, round(-128 - low / scale))


def quantized_graph(network: Network, images: Array) -> Graph:
    """Weights are symmetric per channel. The input's codes are the data's own pixels, 0 to 16."""
    _, features, _, logits = network.forward(images)
    tensors: list[TensorSpec] = []
    constants: dict[int, Array] = {}

    def tensor(name: str, shape: tuple[int, ...], quantization: Quantization) -> int:
        tensors.append(TensorSpec("int8", quantization, shape, name))
        return len(tensors) - 1

    def layer(name: str, source: int, weights: Array, bias: Array) -> tuple[int, int, int]:
        scales = np.abs(weights).reshape(len(weights), -1).max(1) / 127
        source_scale = (tensors[source].quantization or Quantization(1)).scales[0]
        for role, real, steps, dtype in (
            ("weights", weights, scales, "int8"),
            ("bias", bias, scales * source_scale, "int32"),
        ):
            constants[len(tensors)] = np.round(real.T / steps).T.astype(dtype)
            tensors.append(
                TensorSpec(dtype, Quantization(steps, 0, 0), real.shape, f"{name}/{role}")
            )
        return source, len(tensors) - 2, len(tensors) - 1

    image = tensor("image", (1, 8, 8, 1), Quantization(1 / BRIGHTEST))
    convolved = tensor("features", (1, 8, 8, FILTERS), covering(features))
    pooled = tensor("pooled", (1, 4, 4, FILTERS), covering(features))
    scores = tensor("logits", (1, 10), covering(logits))
    shares = tensor("probabilities", (1, 10), Quantization(1 / 256, -128))
    first = layer("convolution", image, network.filters.reshape(-1, 3, 3, 1), network.filter_bias)
    nodes = (
        Node("Conv2D", first, (convolved,), {"padding": "SAME", "activation": "RELU"}),
        Node("AveragePool2D", (convolved,), (pooled,), {"filter_size": (2, 2), "strides": (2, 2)}),
        Node("FullyConnected", layer("dense", pooled, network.weights, network.bias), (scores,)),
        Node("Softmax", (scores,), (shares,)),
    )
    return Graph(tuple(tensors), constants, nodes, (image,), (shares,))


def main() -> None:
    data, rng = load_digits(), np.random.default_rng(0)
    held_out, seen = np.split(rng.permutation(len(data.images)), [HELD_OUT])
    network = train(data.images[seen], data.target[seen], rng)
    content = write_tflite(quantized_graph(network, data.images[seen]))
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "model.tflite").write_bytes(content)
    (FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")
    images = data.images[held_out, ..., None].astype(np.int8)
    guesses = bittrue.load(content).run({"image": images})["probabilities"].argmax(1)
    right = int((guesses == data.target[held_out]).sum())
    print(
        f"{len(content):,} bytes; the int8 model gets {right} of {HELD_OUT} held-out digits right"
    )


if __name__ == "__main__":
    main()
