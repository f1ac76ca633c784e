"""A case in the making. Builders fill in only what is still open, so what a caller fixed stays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from bittrue.api.run_op import prepare_op
from bittrue.backend import Step
from bittrue.errors import InvalidInput
from bittrue.limits import Limits
from bittrue.ops.operator import Operator
from bittrue.tensor import Array, DType, Quantization, Shape, Tensor, TensorSpec

Item = TypeVar("Item")
Purpose = Literal[
    "ties",
    "borders",
    "saturation",
    "long_sums",
    "near_ties",
    "channel_scales",
    "activation_limits",
    "zero_points",
    "double_rounding",
    "typical",
]


@dataclass(eq=False)
class Part:
    """An operand. None marks what is open."""

    name: str = ""
    dtype: DType | None = None
    shape: Shape | None = None
    data: Array | None = None
    scales: Array | None = None
    zero_points: Array | None = None
    axis: int | None = None

    @property
    def type(self) -> DType:
        assert self.dtype is not None, "datatypes are chosen first"
        return self.dtype

    @property
    def sizes(self) -> Shape:
        return self.shape or ()

    @property
    def is_coded(self) -> bool:
        return self.type.kind in "iu" and self.type.itemsize <= 2

    @property
    def range(self) -> tuple[int, int]:
        return int(np.iinfo(self.type).min), int(np.iinfo(self.type).max)

    @property
    def scale(self) -> float:
        return 1.0 if self.scales is None else float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return 0 if self.zero_points is None else int(self.zero_points[0])

    @property
    def quantization(self) -> Quantization | None:
        if self.scales is None:
            return None
        zero_points = np.zeros(1, int) if self.zero_points is None else self.zero_points
        return Quantization(self.scales, zero_points, self.axis)

    def offer(self, **values: Any) -> None:
        """Takes each value for a field that is still open."""
        for name, value in values.items():
            if getattr(self, name) is None and value is not None:
                setattr(self, name, _CONVERTERS.get(name, lambda x: x)(value))

    def offer_quantization(self, given: Quantization | None) -> None:
        if given and self.scales is None:
            self.offer(scales=given.scales, zero_points=given.zero_points, axis=given.axis)

    def offer_values(self, values: Array) -> None:
        """Integers are first cut to the datatype's range."""
        if self.data is None:
            if self.type.kind in "iu" and values.dtype != self.type:
                low, high = self.range
                values = np.clip(np.nan_to_num(values), max(low, -(2**62)), min(high, 2**62))
            self.data = np.asarray(values).astype(self.type).reshape(self.sizes)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "dtype": np.dtype,
    "shape": lambda sizes: tuple(map(int, sizes)),
    "scales": lambda values: np.array(values, np.float32).reshape(-1),
    "zero_points": lambda values: np.array(values, np.int64).reshape(-1),
}


@dataclass(frozen=True)
class Outline:
    """What the caller fixed. The lists may be short, and None omits an optional input."""

    inputs: Sequence[Part | None] = ()
    outputs: Sequence[Part] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    profile: str | None = None


@dataclass(eq=False)
class Draft:
    operator: Operator
    inputs: list[Part | None]
    outputs: list[Part]
    attributes: dict[str, Any]
    purpose: Purpose
    rng: np.random.Generator
    limits: Limits
    # How likely each optional liberty is. It falls as a profile refuses one draft after another.
    daring: float

    @property
    def output(self) -> Part:
        return self.outputs[0]

    @property
    def parsed(self) -> Any:
        return self.operator.parse_attributes(self.attributes)

    @property
    def tensors(self) -> list[Tensor | None]:
        return [Tensor(_known(x), x.quantization, x.name) if x else None for x in self.inputs]

    def input(self, position: int) -> Part:
        part = self.inputs[position]
        assert part is not None, "required inputs are checked first"
        return part

    def dares(self, chance: float = 1.0) -> bool:
        return bool(self.rng.random() < chance * self.daring)

    def pick(self, *choices: Item) -> Item:
        return choices[self.between(0, len(choices) - 1)]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, max(low, high), endpoint=True))

    def offer_shape(self, part: Part, shape: Sequence[int]) -> None:
        part.offer(shape=shape)
        self.limits.check_shape("an operand", part.sizes)

    def fixed_sizes(self, part: Part, rank: int) -> list[int]:
        """0 for each size of a part whose shape is open, or has another rank."""
        return list(part.sizes) if len(part.sizes) == rank else [0] * rank

    def any_scale(self) -> float:
        return float(np.float32(math.exp(self.rng.uniform(math.log(0.004), math.log(0.2)))))

    def offer_zero_point(self, part: Part) -> None:
        low, high = part.range
        middle = (low + high + 1) // 2
        if part.type.itemsize > 1:
            code = 0
        elif self.purpose == "zero_points":
            code = self.pick(low, high, low + 1)
        elif self.purpose in ("long_sums", "activation_limits"):
            code = low + 2 * self.between(0, 12) + 1
        elif self.purpose == "borders":
            code = middle + self.pick(-1, 1) * self.between(30, 90)
        else:
            # An odd one shows whether it is added before or after a rounding to even.
            code = middle + self.pick(-1, 1) * (2 * self.between(2, 16) + 1)
        part.offer(zero_points=code)

    def offer_activation(self) -> None:
        if "activation" not in self.operator.attributes.model_fields:
            return
        if self.purpose == "activation_limits" and self.dares():
            self.attributes.setdefault("activation", "RELU6")
        elif self.purpose == "typical" and self.dares():
            self.attributes.setdefault("activation", self.pick("RELU", "RELU6", "RELU1"))
        self.attributes.setdefault("activation", "NONE")

    def output_scale(self, usual: float) -> float:
        """One that leaves an activation its range, with the upper limit on a tie if so wanted."""
        limit = {"RELU6": 6, "RELU1": 1}.get(getattr(self.parsed, "activation", ""))
        if limit is None:
            return usual
        if self.purpose != "activation_limits":
            return limit / self.rng.uniform(50, 90)
        steps = self.rng.permutation(np.arange(30, 80, dtype=np.float32)) + np.float32(0.5)
        scales = np.float32(limit) / steps
        return float(scales[np.argmax(np.float32(limit) / scales == steps)])

    def step(self, profile: str | None) -> Step:
        inputs = self.tensors
        specs = [TensorSpec(x.type, x.quantization, x.shape, x.name) for x in self.outputs]
        op = self.operator.name
        return prepare_op(op, inputs, specs, self.attributes, profile, "reference", self.limits)

    def copy(self) -> "Draft":
        inputs = [each and replace(each) for each in self.inputs]
        outputs = [replace(each) for each in self.outputs]
        return replace(self, inputs=inputs, outputs=outputs, attributes=dict(self.attributes))


def _known(part: Part) -> Array:
    if part.data is None:
        raise InvalidInput(f"the values of {part.name!r:.200} cannot be made up; give them")
    return part.data


def any_values(draft: Draft, part: Part) -> None:
    """Spread over a small type's whole range, with its edges. Floats get halves and quarters."""
    rng, size, kind = draft.rng, math.prod(part.sizes), part.type.kind
    values: Array
    if kind == "b":
        values = rng.random(size) < draft.pick(0.1, 0.5, 0.9)
    elif kind == "f":
        on_grid = draft.purpose in ("ties", "near_ties", "double_rounding")
        values = rng.integers(-24, 25, size) / 4 if on_grid else rng.normal(0, 2, size)
    else:
        low, high = part.range
        reach = 2**16 if part.is_coded else 1000
        if draft.purpose in ("ties", "double_rounding") or not draft.dares():
            reach = 12
        centre = part.zero_point if part.is_coded else 0
        low, high = max(low, centre - reach), min(high, centre + reach)
        values = rng.integers(low, high, size, endpoint=True)
        if size >= 8:
            values[rng.choice(size, 3, replace=False)] = low, high, centre
    part.offer_values(values)


def distance_to_a_tie(steps: Array) -> Array:
    return np.asarray(np.abs(steps % 1 - 0.5))
