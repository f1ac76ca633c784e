"""`run_op` and `register`."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from pydantic import BaseModel

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue.api import run_op
from bittrue.runtime import catalog
from bittrue.runtime.thread_pool import WorkerPool
from support.case import Case, assert_same, spec, tensor
from support.harness.server import serving
from support.models.graphs import pair_model, write_repository

CODES = np.arange(2**21).astype(np.int8).reshape(-1, 4)
FLOAT_MATRIX = Tensor(CODES.astype(np.float32) / 7)
PER_CHANNEL = Tensor(CODES, Quantization([0.1, 0.2, 0.3, 0.4], axis=1))
LARGE = {
    "mnn-npu": Case("Dequantize", [PER_CHANNEL], TensorSpec("float32")),
    "armnn": Case("FakeQuantize", [FLOAT_MATRIX], TensorSpec("float32"), {"min": -9, "max": 20}),
    "mindspore": Case("Tanh", [tensor(CODES, 0.03)], spec(1 / 128)),
    "mindspore,litert": Case("Sub", [tensor(CODES, 0.3), tensor([1, 2, 3, 4])], spec(0.4)),
    "one": Case(
        "Add", [FLOAT_MATRIX, FLOAT_MATRIX], TensorSpec("float32"), {"activation": "RELU6"}
    ),
}


def test_the_result_carries_its_quantization():
    q = Quantization(scale=0.5, zero_point=0)
    a, b = Tensor(np.int8([5, -128]), q), Tensor(np.int8([2, 1]), q)
    outputs = [TensorSpec(dtype="int8", quantization=q)]
    (y,) = bittrue.run_op("Sub", [a, b], outputs=outputs, attributes={"activation": "NONE"})
    assert (y.data.tolist(), y.quantization) == ([3, -128], q)
    (flat,) = bittrue.run_op("Reshape", [y], attributes={"new_shape": [2, 1]})
    assert (flat.data.shape, flat.quantization) == ((2, 1), q)


@pytest.mark.parametrize("profile", LARGE)
def test_a_large_operator_is_split_over_the_pool(profile, monkeypatch):
    case, pool, both, threads = LARGE[profile], WorkerPool(2), threading.Barrier(2), set()
    spread = pool.spread

    def meeting(work):
        def run(parts):
            if threading.get_ident() not in threads:
                threads.add(threading.get_ident())
                if len(threads) <= 2:
                    both.wait(60)
            work(parts)

        return run

    monkeypatch.setattr(
        pool, "spread", lambda count, chunk, work: spread(count, chunk, meeting(work))
    )
    monkeypatch.setattr(run_op, "_shared_pool", lambda: pool)
    result = case.run(profile)
    assert len(threads) >= 2
    # The inputs repeat every 64 rows, and so must the small, unsplit result.
    small = case.but(inputs=[Tensor(x.data[:64], x.quantization) for x in case.inputs])
    assert_same(result, np.tile(small.run(profile), (len(result) // 64, 1)))


@pytest.fixture
def own_catalog(monkeypatch):
    monkeypatch.setattr(catalog, "_catalog", catalog.built_in_catalog())


def test_a_registered_kernel_serves_operators_and_graphs(own_catalog):
    def wrapping_add(inputs, outputs, attributes):
        assert (outputs[0].dtype, attributes["activation"]) == ("int8", "NONE")
        return inputs[0].data + inputs[1].data

    bittrue.register("ADD", wrapping_add, datatypes=["int8"] * 3, profile="my-npu")
    assert Case("Add", [tensor([127]), tensor([1])], spec()).run("my-npu") == -128
    values = np.full((1, 2, 2), 100, np.int8)
    outputs = bittrue.load(pair_model(), "my-npu,litert").run({"a": values, "b": values})
    assert (outputs["total"].max(), outputs["gap"].max()) == (-56, 1)
    with pytest.raises(bittrue.InvalidInput, match="already has"):
        bittrue.register("Add", wrapping_add, datatypes=["int8"] * 3, profile="litert")


def test_a_new_operator_with_its_own_attributes_over_http(own_catalog):
    class Repeats(BaseModel):
        times: int

    bittrue.register(
        "Stutter",
        lambda inputs, _, attributes: inputs[0].data.repeat(attributes["times"]),
        datatypes=["int32", "int32"],
        profile="mine",
        output_shape=lambda shapes, attributes: [shapes[0][0] * attributes["times"]],
        attributes=Repeats,
    )
    body = {"inputs": [{"datatype": "INT32", "shape": [2], "data": [1, 2]}]}
    with serving() as client:
        assert client.get("/v2/ops/stutter").json()["profiles"] == ["mine"]
        assert "'times'" in client.post("/v2/ops/Stutter/infer", json=body).json()["error"]
        reply = client.post("/v2/ops/Stutter/infer", json=body | {"attributes": {"times": 2}})
    assert reply.json()["outputs"][0]["data"] == [1, 1, 2, 2]


def test_a_kernels_wrong_result_is_named(own_catalog):
    bittrue.register("Odd", lambda *_: [1.5], datatypes=["int8", "int8"], profile="mine")
    with pytest.raises(bittrue.Error, match=r"returned float64\[1\], not int8\[2\]"):
        bittrue.run_op("Odd", [tensor([1, 2])])


def test_an_installed_package_adds_kernels_and_a_broken_one_does_no_harm(tmp_path):
    plugin = (
        "import bittrue\n"
        "def add():\n"
        "    kernel = lambda inputs, *_: inputs[0].data * 2\n"
        "    bittrue.register('Twice', kernel, datatypes=['int64', 'int64'], profile='mine')\n"
    )
    files = {
        "plugin.py": plugin,
        "plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1\n",
        "plugin-1.dist-info/entry_points.txt": "[bittrue.kernels]\na=absent:add\nb=plugin:add\n",
    }
    program = "import bittrue as b; print(b.run_op('Twice', [b.Tensor([4])])[0].data)"
    command = [sys.executable, "-c", program]
    done = subprocess.run(
        command, cwd=write_repository(tmp_path, files), capture_output=True, text=True
    )
    assert done.stdout == "[8]\n" and "'absent:add' failed to load" in done.stderr
