"""Runs one operator, outside any model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from bittrue.api.selection import select
from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.errors import Error, InvalidInput
from bittrue.limits import OPERATOR_LIMITS, Limits
from bittrue.memory import claim, reserved
from bittrue.ops.operator import Operator
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.stages import make_stages, run_by_reference
from bittrue.runtime.planning.step import prepare_step
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array, Tensor, TensorSpec

# With no profile named, the first of these that has the operator, or else the only one that does.
_NEUTRAL_PROFILES = ("litert", "onnxruntime")
_COMPILER_BYTES = 2**25
# A reference kernel reads these only when it runs.
_DATA_ROLES = ("input", "a", "b")


def run_op(
    op: str,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[TensorSpec] | None = None,
    attributes: Mapping[str, Any] | None = None,
    profile: str | None = None,
    backend: str = "reference",
) -> tuple[Tensor, ...]:
    """Runs one operator on inputs given by position.

    `outputs` gives each result's datatype and quantization. It can be left out where they follow
    from the inputs. The default backend compiles nothing, so a new shape costs no time.
    """
    step = prepare_op(op, inputs, outputs, attributes, profile, backend)
    results, _ = run_prepared(step, _shared_pool())
    names = [spec.name for spec in outputs or ()] or [""] * len(results)
    return tuple(
        Tensor(x.data, x.quantization, name) for x, name in zip(results, names, strict=True)
    )


def prepare_op(
    op: str,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[TensorSpec] | None,
    attributes: Mapping[str, Any] | None,
    profile: str | None,
    backend: str,
    limits: Limits = OPERATOR_LIMITS,
) -> Step:
    """Checks everything, and bounds the work, before any result is allocated."""
    operator, vendor_profile = default_catalog().find_operator(op)
    try:
        call = _call(operator, inputs, outputs or (), attributes or {})
        if profile is None:
            profile = vendor_profile or _neutral_profile(operator, call)
        claim(kept := _prepared_bytes(operator, call, _DATA_ROLES))
        with reserved(2 * kept):
            step = prepare_step(operator, call, select(profile, backend), limits)
        for spec, output in zip(outputs or (), step.call.outputs, strict=False):
            if spec.shape is not None and spec.shape != output.shape:
                raise output.invalid(
                    f"is given shape {list(spec.shape)}, but the result has {list(output.shape)}"
                )
    except Error as error:
        raise type(error)(f"{operator.name}: {error}") from None
    return step


def run_prepared(step: Step, pool: WorkerPool) -> tuple[list[Tensor], str]:
    """Returns the results, and the backend that computed them."""
    if step.backends[0] is not REFERENCE:
        claim(_COMPILER_BYTES + 2 * _prepared_bytes(step.operator, step.call))
    ((backend, stage),) = make_stages([step], None, persistent=False)
    values: dict[int, Array] = {}
    if not stage.sized(()).run(values, 1, pool):
        run_by_reference(stage, (), values, 1, pool)
    outputs = zip(step.outputs, step.call.outputs, strict=True)
    return [Tensor(values[i][0, ...], x.quantization) for i, x in outputs], backend.name


def _prepared_bytes(operator: Operator, call: Call, but: Sequence[str] = ()) -> int:
    """Any input but the main one may be weights to widen and pack, or a list to go through."""
    others = (x for position, x in enumerate(call.inputs) if position != operator.main_input)
    return 8 * sum(each.size for each in others if each.role not in but)


@cache
def _shared_pool() -> WorkerPool:
    return WorkerPool()


def _call(
    operator: Operator,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[TensorSpec],
    attributes: Mapping[str, Any],
) -> Call:
    if not isinstance(inputs, Sequence) or not isinstance(outputs, Sequence):
        raise InvalidInput("inputs and outputs must be lists, with one entry per operand")
    given = [(position, each) for position, each in enumerate(inputs) if each is not None]
    slots, operands = operator.slots([each is not None for each in inputs]), []
    for slot, (position, tensor) in zip(slots, given, strict=True):
        if not isinstance(tensor, Tensor):
            raise InvalidInput(f"input {position} is a {type(tensor).__name__}, not a Tensor")
        name = f"{tensor.name!r:.200}" if tensor.name else slot.name
        label, data = f"input {position} ({name})", tensor.data
        operands.append(
            Operand(label, data.dtype, data.shape, tensor.quantization, data, slot.name)
        )
    call = Call(operator.name, tuple(operands), (), operator.parse_attributes(attributes))
    main = operands[operator.main_input]
    specs = outputs or _implied_outputs(operator, main)
    operator.output_slots(len(specs))
    results = (_output(operator, main, position, spec) for position, spec in enumerate(specs))
    return replace(call, outputs=tuple(results))


def _implied_outputs(operator: Operator, main: Operand) -> list[TensorSpec]:
    specs = []
    for slot in (operator.output, *operator.more_outputs):
        dtype = slot.datatypes[0] if len(slot.datatypes) == 1 else main.dtype.name
        if slot.repeated or not (slot.like_input or dtype in slot.datatypes):
            raise InvalidInput("outputs is missing; give each one's datatype and quantization")
        specs.append(TensorSpec(dtype))
    return specs


def _output(operator: Operator, main: Operand, position: int, spec: TensorSpec) -> Operand:
    if not isinstance(spec, TensorSpec):
        raise InvalidInput(f"output {position} is a {type(spec).__name__}, not a TensorSpec")
    quantization = spec.quantization
    if quantization is None and operator.keeps_quantization and main.quantization:
        # Where the channels end up is the caller's to say.
        quantization = main.quantization if main.quantization.axis is None else None
    label = f"output {position}" + (f" ({spec.name!r:.200})" if spec.name else "")
    return Operand(label, spec.dtype, (), quantization)


def _neutral_profile(operator: Operator, call: Call) -> str:
    able = default_catalog().registry.profiles(operator.name, operator.datatypes(call))
    fallback = able[0] if len(able) == 1 else _NEUTRAL_PROFILES[0]
    return next((each for each in _NEUTRAL_PROFILES if each in able), fallback)
