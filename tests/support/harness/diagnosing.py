"""Requests to the routes that look inside a model, and a device that runs a whole file."""

import numpy as np

from bittrue import Tensor
from bittrue.formats import read_model
from bittrue_service.wire.datatypes import DTYPES, NAMES
from support.harness.server import split_binary, with_binary
from support.oracles.faulty_device import Layer


def post(client, path, inputs, outputs=None, **fields):
    """Tensors go in binary."""

    def entries(arrays):
        return [
            {
                "name": name,
                "datatype": NAMES[x.dtype],
                "shape": x.shape,
                "parameters": {"binary_data_size": x.nbytes},
            }
            for name, x in arrays.items()
        ]

    document = {"inputs": entries(inputs), **fields}
    if outputs is not None:
        document["outputs"] = entries(outputs) if isinstance(outputs, dict) else outputs
    arrays = [*inputs.values(), *(outputs.values() if isinstance(outputs, dict) else ())]
    return client.post(
        f"/v2/models/{path}", **with_binary(document, *(x.tobytes() for x in arrays))
    )


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def traced(client, model, inputs, outputs=None, **parameters):
    parameters["binary_data_output"] = True
    response = post(client, f"{model}/trace", inputs, outputs, parameters=parameters)
    assert response.status_code == 200, response.text
    reply, data = split_binary(response)
    tensors = {}
    for each in reply["outputs"]:
        size = each["parameters"]["binary_data_size"]
        values = np.frombuffer(data[:size], DTYPES[each["datatype"]])
        tensors[each["name"]], data = values.reshape(each["shape"]), data[size:]
    return tensors


def with_status(verdict, status):
    return [node["index"] for node in verdict["nodes"] if node["status"] == status]


def fault_names(entry):
    return [each["name"] for each in entry["faults"]]


class Device:
    """Runs a .tflite file on the layers of `faulty_device`."""

    def __init__(self, content, inputs):
        self.graph, _ = read_model(content, None)
        self._sound = dict(self.graph.constants)
        self._sound |= {i: inputs[self.graph.tensors[i].name] for i in self.graph.inputs}
        for node in self.graph.nodes:
            self._sound[node.outputs[0]] = self._layer(node, self._sound)()

    def changes(self, index, faults):
        """The node's output under each fault that changes it."""
        node = self.graph.nodes[index]
        layer, sound = self._layer(node, self._sound), self._sound[node.outputs[0]]
        results = {fault: layer(fault) for fault in faults}
        return {fault: x for fault, x in results.items() if not np.array_equal(x, sound)}

    def dump(self, planted=None):
        """Every tensor by name. `planted` gives nodes a fault, or an output."""
        values, tensors = dict(self._sound), {}
        for index, node in enumerate(self.graph.nodes):
            change, output = (planted or {}).get(index), node.outputs[0]
            if isinstance(change, np.ndarray):
                values[output] = change
            elif change or any(values.get(i) is not self._sound.get(i) for i in node.inputs):
                values[output] = self._layer(node, values)(change)
            tensors[self.graph.tensors[output].name] = values[output]
        return tensors

    def _layer(self, node, values):
        specs = self.graph.tensors
        inputs = [Tensor(values[i], specs[i].quantization) for i in node.inputs if i is not None]
        return Layer(node.op, inputs, specs[node.outputs[0]], node.attributes)
