"""The graph that Arm NN 20.08 makes of a .tflite file."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from bittrue.graph import Graph
from bittrue.tensor import TensorSpec


def with_armnn_variant(graph: Graph) -> Graph:
    return replace(
        graph, variants={**graph.variants, "armnn": cache(partial(_padded_with_zeros, graph))}
    )


def _padded_with_zeros(graph: Graph) -> Graph:
    """Its Pad ignores the zero point, unless its optimizer folds the Pad into a Conv2D."""
    folded = {node.inputs[0] for node in graph.nodes if node.op == "Conv2D" and node.inputs}
    tensors, constants, nodes = list(graph.tensors), dict(graph.constants), []
    for node in graph.nodes:
        is_pad = (node.op, len(node.inputs), len(node.outputs)) == ("Pad", 2, 1)
        if not is_pad or node.outputs[0] in folded or not tensors[node.outputs[0]].quantization:
            nodes.append(node)
            continue
        result, zero = tensors[node.outputs[0]], len(tensors)
        tensors.append(TensorSpec(result.dtype, result.quantization, (), f"{result.name}#{zero}"))
        constants[zero] = np.zeros((), result.dtype)
        nodes.append(replace(node, inputs=(*node.inputs, zero)))
    return replace(graph, tensors=tuple(tensors), constants=constants, nodes=tuple(nodes))
