"""Small models from users' reports, with the answers of a default session."""

import numpy as np
import pytest

import bittrue
from support.public_models import shared

CASES = (
    *("gemm-alpha", "matmul-add", "gemm-bias-scale", "double-pair", "resize-linear", "opset10"),
    *(
        "onnx-blocked",
        "fp16-scale",
        "fused-contrib",
        "onnx-if",
        "onnx-nms",
        "onnx-lstm",
        "matmul-nbits",
        "onnx-int4",
    ),
)


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, backend):
    model = bittrue.load(shared(f"cases/{name}/model.onnx"), backend=backend)
    results = model.run(dict(np.load(shared(f"cases/{name}/inputs.npz"))))
    for key, expected in np.load(shared(f"cases/{name}/expected.npz")).items():
        np.testing.assert_array_equal(results[key], expected, strict=True)
