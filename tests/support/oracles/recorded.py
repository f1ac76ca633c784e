"""Results of real runtimes, kept in tests/recorded by scripts/record_*.py: one JSON object a line.

An operator's record holds all its operands. A model's holds the digest of one inner tensor.
"""

import base64
import hashlib
import json
from dataclasses import asdict, replace

import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.writer import write_tflite
from support.case import Case, assert_every_engine_gives
from support.public_models import ROOT, model_bytes, random_input

_FOLDER = ROOT / "tests" / "recorded"


def write_records(name, records):
    lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in records]
    (_FOLDER / f"{name}.jsonl").write_text("".join(lines))


def each_record(name):
    """Runs a test on every record of a file, as its argument `record`."""
    records = [json.loads(line) for line in (_FOLDER / f"{name}.jsonl").read_text().splitlines()]
    return pytest.mark.parametrize("record", records, ids=[each["name"] for each in records])


def operator_record(name, case, result):
    tensors = [*case.inputs, Tensor(result, case.output.quantization)]
    *inputs, output = map(_encoded, tensors)
    return {
        "name": name,
        "op": case.op,
        "attributes": case.attributes,
        "inputs": inputs,
        "output": output,
    }


def assert_operator_replays(record, profile):
    output = _decoded(record["output"])
    spec = TensorSpec(output.data.dtype, output.quantization)
    inputs = [_decoded(each) for each in record["inputs"]]
    case = Case(record["op"], inputs, spec, record["attributes"])
    assert_every_engine_gives(case, output.data, profile)


def assert_model_replays(record, profile):
    graph, feeds = leading_nodes(record["name"], record["nodes"])
    for backend in ("reference", "native"):
        outputs = bittrue.load(write_tflite(graph), profile, backend).run(feeds)
        assert digest(outputs["output"]) == record["sha256"], f"on the {backend} backend"


def leading_nodes(model, count):
    """The graph of a public model's first nodes, whose result is named "output", and its inputs."""
    graph = read_tflite(model_bytes(model))
    (last,), tensors = graph.nodes[count - 1].outputs, list(graph.tensors)
    result = tensors[last]
    tensors[last] = TensorSpec(result.dtype, result.quantization, result.shape, "output")
    graph = replace(
        graph,
        tensors=tuple(tensors),
        nodes=graph.nodes[:count],
        outputs=(last,),
        input_aliases={},
        output_aliases={},
    )
    return graph, {tensors[n].name: random_input(tensors[n], seed=0) for n in graph.inputs}


def digest(values):
    return hashlib.sha256(values.tobytes()).hexdigest()


def _encoded(tensor):
    return {
        "dtype": tensor.data.dtype.name,
        "shape": tensor.data.shape,
        "quantization": tensor.quantization and asdict(tensor.quantization),
        "base64": base64.b64encode(tensor.data.tobytes()).decode(),
    }


def _decoded(fields):
    data = np.frombuffer(base64.b64decode(fields["base64"]), fields["dtype"])
    quantization = fields["quantization"] and Quantization(**fields["quantization"])
    return Tensor(data.reshape(fields["shape"]), quantization)
