"""Training leaves a dead branch with a scale near zero, as in Coral's traffic model."""

import numpy as np
import pytest

from support.case import Case, assert_every_engine_gives, spec, tensor
from support.oracles import litert


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("exponent", [31, 32, 33, 64, 90, 102])
def test_mul_with_a_huge_ratio_equals_litert(dtype, exponent):
    codes = np.arange(256).astype(dtype)
    inputs = [tensor(each, 1.0, 3, dtype) for each in (codes[:, None], codes[None])]
    case = Case("Mul", inputs, spec(1.3 * 2.0**-exponent, 0, dtype))
    assert_every_engine_gives(case, litert.run_case(case))
