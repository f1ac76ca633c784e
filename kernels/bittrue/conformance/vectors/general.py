"""Builds a case for any operator, by varying the registry's example of it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bittrue.api.run_op import prepare_op
from bittrue.conformance.vectors.draft import Draft, Part, any_values
from bittrue.conformance.vectors.structure import structure_for
from bittrue.ops import built_in_examples
from bittrue.ops.attributes import Activated
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.operator import Operator, Slot
from bittrue.tensor import Array, DType, Quantization, Shape, Tensor, TensorSpec

_RECURRENT_STATE = "state"
# By an input's name, the operators that have no result for some of its values.
_NEED_POSITIVES = {
    "input": ("Log", "Rsqrt", "Sqrt"),
    "b": ("Div", "FloorDiv", "FloorMod", "TruncateMod", "Pow", "RightShift"),
}
# The registry's examples of these have a rank or a datatype that LiteRT itself refuses.
_FOR_LITERT = {
    "LocalResponseNormalization": Example(
        [plain(np.ones((1, 2, 2, 3)), "float32")], FLOAT32, {"radius": 1}
    ),
    "ReverseSequence": Example(
        [plain(np.ones((2, 3)), "float32"), plain([3, 2])], FLOAT32, {"seq_dim": 1, "batch_dim": 0}
    ),
}


@dataclass(frozen=True)
class Template:
    """An operator's example. An operator that a user registered has none."""

    inputs: list[Tensor | None]
    outputs: list[TensorSpec]
    attributes: dict[str, object]

    @classmethod
    def of(cls, operator: Operator) -> "Template":
        example = _FOR_LITERT.get(operator.name) or built_in_examples().get(operator.name)
        if example is None:
            return cls([], [], {})
        outputs = [example.output] if isinstance(example.output, TensorSpec) else example.output
        return cls(list(example.inputs), list(outputs), dict(example.attributes))

    def input(self, position: int) -> Tensor | None:
        """Further inputs of a repeated slot are like the last."""
        return self.inputs[min(position, len(self.inputs) - 1)] if self.inputs else None

    def output(self, position: int) -> TensorSpec | None:
        return self.outputs[min(position, len(self.outputs) - 1)] if self.outputs else None


def is_structural(slot: Slot, example: Tensor | None) -> bool:
    """Whether the input holds positions or sizes, and not data."""
    if example is None or example.quantization or example.data.dtype not in (np.int32, np.int64):
        return False
    return slot.name not in ("a", "b", "c") and not slot.name.endswith("bias")


def build_from_example(draft: Draft) -> None:
    operator, template = draft.operator, Template.of(draft.operator)
    for name, value in template.attributes.items():
        draft.attributes.setdefault(name, value)
    if issubclass(operator.attributes, Activated):
        draft.offer_activation()
    for name, field in operator.attributes.model_fields.items():
        if field.annotation is bool and draft.purpose == "typical" and draft.dares(0.5):
            draft.attributes.setdefault(name, not field.default)
    given = [(n, part) for n, part in enumerate(draft.inputs) if part]
    slots = operator.slots([each is not None for each in draft.inputs])
    operands = [(s, part, template.input(n)) for s, (n, part) in zip(slots, given, strict=True)]
    data = [each for each in operands if not is_structural(each[0], each[2])]
    _offer_shapes(draft, [(part, example) for _, part, example in data])
    is_recurrent = any(slot.name.endswith(_RECURRENT_STATE) for slot in slots)
    _offer_quantization(draft, template, data, varies=not is_recurrent and draft.dares())
    main = operands[operator.main_input][1]
    is_main_open = main.data is None
    for slot, part, example in data:
        _offer_data(draft, slot, part, example)
    if is_main_open and [slot.name for slot in slots] == ["a", "b"]:
        _make_some_equal(draft, main, draft.input(1))
    for slot, part, example in operands:
        if example and part.data is None:
            values = structure_for(draft, slot.name, main, example.data)
            draft.offer_shape(part, values.shape)
            part.offer_values(np.resize(values, part.sizes))


def _offer_shapes(draft: Draft, data: list[tuple[Part, Tensor | None]]) -> None:
    """Sizes that are equal in the example stay equal."""
    sizes: dict[int, int] = {}
    shapes: dict[Shape, Shape] = {}
    known = [(part.shape, x.data.shape) for part, x in data if x and part.shape is not None]
    if draft.output.shape is not None:
        known.append((draft.output.shape, _example_output_shape(draft.operator)))
    for shape, original in known:
        shapes.setdefault(original, shape)
        sizes = dict(zip(original[::-1], shape[::-1], strict=False)) | sizes
    grows = not known and draft.dares()
    # A size of 1 may be there to broadcast, or just to keep the example small.
    if grows or draft.pick(True, False):
        sizes[1] = draft.between(2, 4) if grows and draft.dares(0.6) else 1
    for part, example in data:
        original = example.data.shape if example else next(iter(shapes.values()), (4, 16))
        for size in original:
            growth = draft.between(2, 12 if len(original) < 3 else 4) if grows else 1
            sizes.setdefault(size, size * growth)
        draft.offer_shape(part, shapes.get(original, [sizes[size] for size in original]))


def _example_output_shape(operator: Operator) -> Shape:
    template = Template.of(operator)
    if not template.outputs:
        return ()
    step = prepare_op(
        operator.name, template.inputs, template.outputs, template.attributes, None, "reference"
    )
    return step.call.output.shape


def _offer_quantization(
    draft: Draft, template: Template, data: list[tuple[Slot, Part, Tensor | None]], varies: bool
) -> None:
    """Operands that share a quantization in the example share one here."""
    operands: list[tuple[Part, Tensor | TensorSpec | None]] = [(x[1], x[2]) for x in data]
    operands += [(part, template.output(n)) for n, part in enumerate(draft.outputs)]
    is_plain = not any(slot.name.endswith(("_scale", "_zero_point")) for slot, _, _ in data)
    is_plain = is_plain and draft.operator.name != "DynamicQuantizeLinear"
    first = _quantization(operands[0][1])
    shared = {_quantization(x): p.quantization for p, x in operands[::-1] if p.scales is not None}
    for part, example in operands:
        original = _quantization(example)
        was_coded = example is not None and _dtype(example).itemsize <= 2
        needs_one = part.is_coded and is_plain and (original or not was_coded)
        if part.scales is not None or not (needs_one or (original and part.type.kind in "iu")):
            continue
        if original in shared:
            part.offer_quantization(shared[original])
        elif original is None or (varies and original == first) or not is_plain:
            if draft.dares(0.8):
                draft.offer_zero_point(part)
            scale = 2.0 ** draft.between(-5, -3) if draft.purpose == "ties" else draft.any_scale()
            part.offer(scales=min(scale, 0.1) / 256 ** (part.type.itemsize - 1))
            shared[original] = part.quantization
        elif example is not None and part.is_coded:
            # The same float range, as the datatype has it.
            if part.type.itemsize == _dtype(example).itemsize:
                shift = part.range[0] - np.iinfo(_dtype(example)).min
                part.offer(scales=original.scales, zero_points=original.zero_points[0] + shift)
            part.offer(scales=draft.pick(2.0**-15, original.scales[0] / 256), zero_points=0)
        else:
            part.offer_quantization(original)


def _quantization(example: Tensor | TensorSpec | None) -> Quantization | None:
    return example.quantization if example else None


def _dtype(example: Tensor | TensorSpec) -> DType:
    return example.data.dtype if isinstance(example, Tensor) else example.dtype


def _offer_data(draft: Draft, slot: Slot, part: Part, example: Tensor | None) -> None:
    if part.data is not None:
        return
    # ONNX's operators take their scales and zero points as inputs.
    is_scale = example is not None and example.data.dtype.kind == "f" and not example.data.ndim
    if example and (slot.name.endswith("_scale") or (is_scale and slot.repeated)):
        scale = float(example.data.flat[0])
        # A small scale is one that the operator prescribes, as for probabilities.
        if scale > 0.1:
            scale *= 1 / 8 if draft.purpose == "ties" else draft.rng.uniform(0.05, 0.2)
        part.offer_values(np.full(part.sizes, scale))
        return
    if example and slot.name == "anchors":
        part.offer_values(draft.rng.uniform(0.1, 1, part.sizes))
    any_values(draft, part)
    assert part.data is not None
    if draft.operator.name in _NEED_POSITIVES.get(slot.name, ()):
        part.data = _positive(part, part.data, draft.operator.name in ("Pow", "RightShift"))


def _make_some_equal(draft: Draft, first: Part, second: Part) -> None:
    """Random operands seldom meet, and that is where comparisons go wrong."""
    if first.data is None or second.data is None or first.dtype != second.dtype:
        return
    with suppress(ValueError):
        others = np.broadcast_to(second.data, first.sizes)
        first.data = np.where(draft.rng.random(first.sizes) < 0.2, others, first.data)


def _positive(part: Part, values: Array, is_small: bool) -> Array:
    if part.type.kind == "f":
        return np.asarray(np.abs(values) + part.type.type(0.25))
    room = 3 if is_small else max(min(part.range[1] - part.zero_point, 2**15), 1)
    steps = np.abs(values.astype(np.int64) - part.zero_point) % room + 1
    return np.asarray(np.minimum(steps + part.zero_point, part.range[1])).astype(part.type)
