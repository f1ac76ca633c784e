"""Random networks on every engine against LiteRT's reference kernels, in every tensor."""

import numpy as np
import pytest

import bittrue
from support.case import assert_informative, assert_same
from support.engines import ISAS, using
from support.models.random_graphs import RandomGraph
from support.oracles import litert

DATATYPES = ("int8", "uint8", "int16")


def check(network, backend):
    content = network.model()
    model = bittrue.load(content, backend=backend)
    fresh = {name: network.codes(values.shape) for name, values in network.feeds.items()}
    for feeds in (network.feeds, fresh):
        expected, traced = litert.trace(content, feeds), model.trace(feeds)
        assert traced.keys() == expected.keys()
        for name, actual in [*traced.items(), *model.run(feeds).items()]:
            assert_same(actual, expected[name], name)
    assert_informative(np.concatenate([x.tensor.data for x in network.images[-3:]], axis=None))
    return model


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("dtype", DATATYPES)
def test_the_reference_backend(dtype, seed):
    check(RandomGraph(seed, dtype, steps=25), "reference")


@pytest.mark.parametrize("dtype", DATATYPES)
@pytest.mark.parametrize("isa", ISAS)
def test_native_code(isa, dtype):
    seed = 100 + 3 * list(ISAS).index(isa) + DATATYPES.index(dtype)
    network = RandomGraph(seed, dtype, steps=14)
    with using(isa):
        assert check(network, "auto").backend != "reference"
