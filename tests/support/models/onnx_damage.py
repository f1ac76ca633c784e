"""Damage to an ONNX model that leaves it a well-formed protobuf."""

import numpy as np

from support.oracles.onnxruntime import onnx

_INTEGERS = (0, 1, -1, 2, 3, -5, 10, 255, 2**20, 2**31, 2**62, -(2**63))
_REALS = (0.0, -1.0, 1e-42, 1e30, float("inf"), float("nan"))


def _operand(graph, node, rng):
    names = ["", *(x.name for x in graph.initializer), *(x for n in graph.node for x in n.output)]
    node.input[rng.randrange(len(node.input))] = rng.choice(names)


def _operand_count(_graph, node, rng):
    side = rng.choice([node.input, node.input, node.output])
    side.pop() if rng.random() < 0.6 else side.append(rng.choice(["", "extra", side[0]]))


def _operator(graph, node, rng):
    other = rng.choice(graph.node)
    node.op_type, node.domain = other.op_type, other.domain


def _attribute(graph, node, rng):
    holders = [each for each in graph.node if each.attribute] or [node]
    node, number = rng.choice(holders), rng.choice(_INTEGERS)
    old = node.attribute.pop(rng.randrange(len(node.attribute))) if node.attribute else None
    values = [number, rng.choice(_REALS), "text", [number] * rng.randint(1, 4)]
    if old and old.ints:
        values += [[number, *old.ints[1:]], [*old.ints[:-1], number]] * 2
    node.attribute.append(
        onnx.helper.make_attribute(old.name if old else "axis", rng.choice(values))
    )


def _constant(graph, _node, rng):
    if not graph.initializer:
        return
    tensor = rng.choice(graph.initializer)
    data = onnx.numpy_helper.to_array(tensor).copy()
    with np.errstate(all="ignore"):
        match rng.randrange(4):
            case 0:
                data = data.astype(
                    rng.choice(["int8", "uint8", "int64", "float16", "float32", "bool"])
                )
            case 1:
                data = rng.choice([data.reshape(-1), data[None], data.T, data.reshape(-1)[:0]])
            case _ if data.size:
                value = rng.choice(_REALS if data.dtype.kind == "f" else _INTEGERS)
                data.flat[rng.randrange(data.size)] = np.array(value).astype(data.dtype)
    tensor.CopyFrom(onnx.numpy_helper.from_array(data, tensor.name))


def _input(graph, _node, rng):
    sizes = graph.input[0].type.tensor_type.shape.dim
    match rng.randrange(3):
        case 0:
            sizes.pop()
        case 1:
            rng.choice(sizes).dim_param = "free"
        case _:
            rng.choice(sizes).dim_value = rng.choice(_INTEGERS)


def altered(model, rng):
    """The damaged file, and what was damaged."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    damage = rng.choice(
        [_operand, _operand_count, _operator, _attribute, _constant, _constant, _input]
    )
    damage(model.graph, rng.choice([node for node in model.graph.node if node.input]), rng)
    if rng.random() < 0.1:
        model.opset_import[0].version = rng.choice([7, 10, 13, 21])
    return model.SerializeToString(), damage.__name__[1:]
