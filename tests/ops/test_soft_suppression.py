"""NonMaxSuppressionV4 and V5 against LiteRT."""

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, Tensor, TensorSpec
from support.case import Case, assert_same, indexes
from support.oracles import litert


def suppression(seed, sigma, limit=None):
    """Boxes on a grid with few scores, so that overlaps and scores tie. Some have no area."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 80)
    corners = rng.integers(0, 8, (count, 2))
    sizes = rng.choice([-2, 2, 3, 4, 4 * (seed % 5 > 0)], (count, 2))
    reals = [np.hstack([corners, corners + sizes]), rng.integers(-2, 9, count) / 8]
    reals += [rng.choice([0, 0.25, 0.5, 0.5, 1]), rng.choice([-np.inf, 0, 0.25])]
    inputs = [Tensor(np.float32(each)) for each in (*reals, *([] if sigma is None else [sigma]))]
    inputs.insert(2, indexes(rng.integers(0, 50) if limit is None else limit))
    types = ("int32", "int32") if sigma is None else ("int32", "float32", "int32")
    op = "NonMaxSuppressionV4" if sigma is None else "NonMaxSuppressionV5"
    return Case(op, inputs, list(map(TensorSpec, types)), varying=(0, 1, 3))


@pytest.mark.parametrize(
    "sigma", [*(pytest.param(x, marks=pytest.mark.slow) for x in (None, 0)), 0.3]
)
def test_equals_litert(sigma):
    counts = set()
    for seed in range(30):
        case = suppression(seed, sigma, limit=0 if seed == 1 else None)
        expected = litert.run_case(case)
        assert_same(case.results(bittrue.load(case.model()).run(case.feeds)), expected, seed)
        counts.add(expected[-1].item())
    assert len(counts) > 10


@pytest.mark.parametrize(("sigma", "limit", "role"), [(-1, 3, "sigma"), (1, -3, "max_output_size")])
def test_negative_operands(sigma, limit, role):
    with pytest.raises(InvalidInput, match=f"{role}.* must not be negative"):
        suppression(0, sigma, limit).run()
