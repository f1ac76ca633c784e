"""Normalizations and activations that exporters spell out, and the runtime runs as one kernel."""

import math
from collections.abc import Iterator
from dataclasses import replace

from bittrue.formats.onnx.rewrites.patterns import Match, Pattern, find
from bittrue.formats.onnx.rewrites.wiring import Probe, Wiring
from bittrue.formats.onnx.source import SourceNode
from bittrue.sizes import is_fixed, same_shape

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gated(gate: Pattern) -> Pattern:
    return "Mul", ("Mul", "x", 0.5), ("Add", gate, 1)


def _normalized(x: Pattern | str) -> Pattern:
    return "Mul", ("Div", x, ("Sqrt", ("Add", ("ReduceMean", ("Pow", x, 2)), "epsilon"))), "scale"


_ERF: Pattern = "Erf", ("Div", "x", math.sqrt(2))
_GELU: tuple[Pattern, ...] = _gated(_ERF), ("Mul", ("Mul", "x", ("Add", _ERF, 1)), 0.5)
_FAST_GELU = (
    _gated(("Tanh", ("Mul", ("Add", "x", ("Mul", ("Pow", "x", 3), _CUBIC)), _SLOPE))),
    _gated(("Tanh", ("Mul", ("Mul", "x", _SLOPE), ("Add", ("Mul", ("Mul", "x", _CUBIC), "x"), 1)))),
)
_LAYER_NORM: Pattern = "Add", _normalized(("Sub", "x", ("ReduceMean", "x"))), "bias"


def gelu(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    for match in find(wiring, node, *_GELU):
        return node.turned_into("com.microsoft.Gelu", [match["x"]])
    return None


def fast_gelu(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """The runtime leaves it alone if it gives one of the graph's outputs."""
    for match in find(wiring, node, *_FAST_GELU) if node.outputs[0] not in wiring.outputs else ():
        return node.turned_into("com.microsoft.FastGelu", [match["x"]])
    return None


def layer_norm(probe: Probe, wiring: Wiring, node: SourceNode) -> SourceNode | None:
    return _norm(probe, wiring, "LayerNormalization", find(wiring, node, _LAYER_NORM))


def rms_norm(probe: Probe, wiring: Wiring, node: SourceNode) -> SourceNode | None:
    return _norm(probe, wiring, "RMSNormalization", find(wiring, node, _normalized("x")))


def _norm(probe: Probe, wiring: Wiring, op: str, matches: Iterator[Match]) -> SourceNode | None:
    for match in matches:
        factors = [match[each] for each in ("scale", "bias") if each in match.names]
        means = [node for node in match.nodes if node.op == "ReduceMean"]
        counts = {_last_axes(probe, wiring, node, match) for node in means}
        ranks = {wiring.constants[x].ndim if x in wiring.constants else -1 for x in factors}
        epsilon = wiring.number(match["epsilon"])
        if epsilon is not None and len(counts | ranks) == 1 and (count := counts.pop()):
            inputs = [match["x"], *factors]
            return match.nodes[0].turned_into(op, inputs, axis=-count, epsilon=epsilon)
    return None


def _last_axes(probe: Probe, wiring: Wiring, mean: SourceNode, match: Match) -> int:
    """How many axes a mean is taken over, if they are the last ones and are kept. Otherwise 0."""
    listed = wiring.constants.get(mean.input(1))
    axes = mean.integers("axes", []) if listed is None else listed.reshape(-1).tolist()
    mean.integer("noop_with_empty_axes", 0)
    if max(axes, default=-1) >= 0 and (shape := probe(match["x"])):
        axes = [axis - len(shape) if axis >= 0 else axis for axis in axes]
    is_last = sorted(axes) == list(range(-len(axes), 0))
    return len(axes) if is_last and mean.integer("keepdims", 1) else 0


def skip_layer_norm(probe: Probe, wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """An Add of two tensors of one shape and rank 3 joins the LayerNormalization after it."""
    if node.op != "LayerNormalization" or any(node.outputs[1:]):
        return None
    add = wiring.writer(node.input(0), "Add")
    if not add or wiring.uses(node.input(0)) > 1 or node.integer("axis", -1) not in (-1, 2):
        return None
    shape, other = (probe(name) or () for name in add.inputs)
    if len(shape) != 3 or not is_fixed(*shape[1:]) or not same_shape(shape, other):
        return None
    node.require_default(stash_type=1)
    inputs = [*add.inputs, node.input(1), node.input(2)]
    fused = node.turned_into(
        "com.microsoft.SkipLayerNormalization", inputs, epsilon=node.real("epsilon", 1e-5)
    )
    for position, name in enumerate(add.inputs):
        biased = wiring.writer(name, "Add") if wiring.uses(name) == 1 else None
        bias = wiring.constants.get(biased.input(1)) if biased else None
        if (
            biased
            and bias is not None
            and bias.shape == shape[2:]
            and not _has_bias(wiring, biased)
        ):
            inputs[position] = biased.inputs[0]
            return replace(fused, inputs=[*inputs, biased.inputs[1]])
    return fused


def _has_bias(wiring: Wiring, add: SourceNode) -> bool:
    """Whether this is the bias of a MatMulInteger, which the runtime has by then fused with it."""
    scaled: Pattern = "Add", ("Mul", ("Cast", ("MatMulInteger",)), "scale"), "bias"
    return any(find(wiring, add, scaled))
