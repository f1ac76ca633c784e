"""Brings nodes of opsets 7 to 10 into the form that they have from opset 11 on."""

import numpy as np
from numpy.typing import ArrayLike

from bittrue.formats.onnx.source import MadeUp, Name, Source, SourceNode

# By operator: the opset in which these attributes became inputs, in this order.
_NOW_INPUTS = {
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes")),
    "TopK": (10, ("k",)),
    "Upsample": (9, ("scales",)),
}
_FLOAT32 = ("min", "max", "value", "scales")


def upgrade(source: Source) -> None:
    for node in source.nodes:
        since, names = _NOW_INPUTS.get(node.op, (0, ()))
        if node.opset < since:
            attributes = dict(node.attributes)
            given = [_constant(source, node, x, attributes.pop(x, None)) for x in names]
            node.inputs, node.attributes = [node.input(0), *given], attributes
        if node.op == "Upsample" or (node.op == "Resize" and node.opset < 11):
            _upgrade_resize(source, node)


def _constant(source: Source, node: SourceNode, attribute: str, value: ArrayLike | None) -> Name:
    if value is None:
        return ""
    name = MadeUp(node.outputs[0], attribute)
    source.constants[name] = np.asarray(value, np.float32 if attribute in _FLOAT32 else np.int64)
    return name


def _upgrade_resize(source: Source, node: SourceNode) -> None:
    """The nearest mode rounds down where an axis grows, and up where it shrinks."""
    scales = source.constants.get(node.input(1))
    rounding = "floor"
    if node.op == "Resize" and node.text("mode", "nearest") == "nearest":
        rounding = "by_direction" if scales is None or scales.min() < 1 < scales.max() else rounding
        rounding = "ceil" if scales is not None and scales.max() <= 1 else rounding
    older = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    node.op, node.attributes = "Resize", {**node.attributes, **older}
    node.inputs = [node.input(0), "", node.input(1)]
