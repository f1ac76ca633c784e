"""The first nodes of a public model, for an oracle that shows only a model's outputs."""

from dataclasses import replace

from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.writer import write_tflite
from support.public_models import model_bytes


def leading_part(name, until):
    """The bytes of a model with `nodes[:until]`, and its output's name. None: the file itself."""
    graph = read_tflite(model_bytes(name))
    nodes = graph.nodes[:until]
    # onert runs int8 convolutions only with a fixed batch.
    tensors = tuple(replace(each, shape_signature=each.shape) for each in graph.tensors)
    part = replace(
        graph, tensors=tensors, nodes=nodes, outputs=nodes[-1].outputs, output_aliases={}
    )
    content = model_bytes(name) if until is None else write_tflite(part)
    return content, graph.tensors[part.outputs[0]].name
