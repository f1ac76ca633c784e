"""The float32 and hybrid layers whose last bits a later hybrid layer would turn into steps."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from bittrue import Tensor, TensorSpec
from support.case import Case, assert_close, assert_every_engine_gives
from support.cases.product_cases import make
from support.oracles import litert
from support.oracles.onnxruntime import USES_AVX2


@pytest.mark.parametrize("dtype", ["float32", "hybrid"])
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D", "FullyConnected"])
@pytest.mark.slow
def test_layers_equal_the_default_interpreter(op, dtype):
    for seed in range(12):
        case = make(op, seed, dtype, **({"taps": (7, 6)} if seed == 2 and op[0] != "F" else {}))
        expected, actual = litert.run_case(case, OpResolverType.AUTO), case.run("xnnpack")
        assert_close(actual, expected, 1e-5, case)
        left_over = expected.shape[-1] % 4 * ((op, dtype) == ("DepthwiseConv2D", "hybrid"))
        exact = slice(expected.shape[-1] - left_over)
        # Other instruction sets have other kernels.
        if USES_AVX2:
            assert_close(actual[..., exact], expected[..., exact], 0, case)
        if seed < 3:
            assert_every_engine_gives(case, actual, "xnnpack")


def test_hard_swish_equals_the_default_interpreter():
    values = np.random.default_rng(0).normal(0, 3, 500).astype(np.float32)
    case = Case("HardSwish", [Tensor(values)], TensorSpec("float32"))
    expected = litert.run_case(case, OpResolverType.AUTO)
    assert_close(case.run("xnnpack", "native"), expected, 0 if USES_AVX2 else 2.0**-19)
