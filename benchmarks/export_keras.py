"""Converts Keras's own image classifiers to .tflite, as users do.

It runs in an environment of its own, with TensorFlow: `exports.py` makes that. The weights are
Keras's random ones, which fill the int8 range evenly and so are the slowest kind for bittrue.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_FORMS = {
    "MobileNetV2": ("float32", "dynamic"),
    "EfficientNetB0": ("dynamic",),
    "ResNet50": ("int8",),
    "InceptionV3": ("int8",),
    "DenseNet121": ("int8",),
}


def images(model: Any, count: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, (count, *model.input_shape[1:])).astype("f")


def converted(model: Any, form: str) -> Any:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "int8":
        converter.representative_dataset = lambda: ([x[None]] for x in images(model, 2))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


if __name__ == "__main__":
    for name, forms in _FORMS.items():
        keras.utils.set_random_seed(0)
        network = getattr(keras.applications, name)(weights=None)
        # One step with no momentum gives each normalization its layer's true spread.
        for layer in network.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        network(images(network, 2), training=True)
        for each in forms:
            Path(sys.argv[1], f"{name}_{each}.tflite").write_bytes(converted(network, each))
