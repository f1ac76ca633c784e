"""The call and the kernel of a node that is being emitted."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bittrue.arithmetic.profiles.onnxruntime import ONNXRUNTIME
from bittrue.arithmetic.rules import Move
from bittrue.call import Call, NotKnown, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.values import Stored
from bittrue.limits import MODEL_LIMITS
from bittrue.ops.operator import Operator
from bittrue.registry import Kernel, spell_datatypes
from bittrue.tensor import TensorSpec


def kernel_of(operator: Operator, call: Call) -> Kernel:
    datatypes = operator.datatypes(call)
    rule = ONNXRUNTIME.rules.get(call.op, {}).get(datatypes, Move())
    if type(rule) not in operator.kernels:
        raise Unsupported(f"there is no kernel for {spell_datatypes(datatypes)}")
    try:
        return operator.kernels[type(rule)](call, rule)
    except NotKnown as need:
        # Kernels are prepared once, so what a run tells comes too late for them.
        raise Unsupported(str(need)) from None


def _operand(role: str, x: Stored) -> Operand:
    label = f"{role} {x.label!r:.200}"
    return Operand(label, x.dtype, x.shape, x.quantization, x.data, role, symbolic=x.symbolic)


def checked_call(
    operator: Operator,
    inputs: Sequence[Stored | None],
    outputs: Sequence[TensorSpec],
    attributes: Mapping[str, Any],
    resolved: Callable[[int], int],
) -> Call:
    slots = operator.slots([each is not None for each in inputs])
    call = Call(
        operator.name,
        tuple(
            _operand(s.name, x).with_sizes(resolved)
            for s, x in zip(slots, filter(None, inputs), strict=True)
        ),
        tuple(
            Operand(slot.name, spec.dtype, (), spec.quantization, role=slot.name)
            for slot, spec in zip(operator.output_slots(len(outputs)), outputs, strict=True)
        ),
        operator.parse_attributes(attributes),
    )
    try:
        operator.check_types(call)
    except InvalidInput as error:
        # ONNX allows more datatypes than the neutral operators do.
        raise Unsupported(str(error)) from None
    return operator.infer(call, MODEL_LIMITS)
