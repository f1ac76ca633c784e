"""Public models against the real LiteRT's reference kernels, in every tensor."""

from functools import cache

import pytest

import bittrue
from support import litert
from support.case import assert_same
from support.shared import model_bytes, random_input, real_input

MODELS = (
    "mlperf_ad_float_io",
    "mlperf_ad_int8",
    "mlperf_kws_int8",
    "mlperf_resnet8_int8",
    "mlperf_vww_int8",
    "har_cnn_int8",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_224_torch_int8",
)


@cache
def expected_traces(name, spec):
    inputs = [make(spec, number) for make in (random_input, real_input) for number in range(2)]
    return [(each, litert.trace(model_bytes(name), {spec.name: each})) for each in inputs]


@pytest.mark.parametrize("name", MODELS)
def test_every_tensor(name, backend):
    model = bittrue.load(model_bytes(name), backend=backend)
    assert model.backend == backend
    (spec,) = model.inputs
    for values, expected in expected_traces(name, spec):
        traced = model.trace({spec.name: values})
        assert traced.keys() == expected.keys()
        for tensor, actual in [*traced.items(), *model.run({spec.name: values}).items()]:
            assert_same(actual, expected[tensor], tensor)
