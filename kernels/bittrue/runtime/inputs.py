"""Matches a caller's arrays with a model's inputs."""

from collections.abc import Container, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bittrue.errors import InvalidInput
from bittrue.tensor import Array, Shape, TensorSpec, as_array


class Ports:
    """A model's inputs, or its outputs, by their names and a signature's aliases.

    The `states` are not among the `specs`, but `find` knows them.
    """

    def __init__(
        self,
        side: str,
        specs: Sequence[TensorSpec],
        aliases: Mapping[str, str],
        states: Mapping[str, TensorSpec] | None = None,
    ) -> None:
        self._states = states or {}
        self._side = side
        self.specs = {spec.name: spec for spec in specs}
        self._names = {**aliases, **{name: name for name in self.specs}}
        # For a name that the file's other signatures have: the first of those.
        self.signature_with: dict[str, str] = {}

    def find(self, name: str) -> TensorSpec:
        if name in self._states:
            return self._states[name]
        if name not in self._names:
            known = ", ".join(f"{name!r:.200}" for name in self.specs)
            known += "".join(f", state {name!r:.200}" for name in self._states)
            if name in self.signature_with:
                known += f". It belongs to the signature {self.signature_with[name]!r:.200}"
            raise InvalidInput(f"unknown {self._side} {name!r:.200}; the model has {known}")
        return self.specs[self._names[name]]

    def require_all(self, given: Container[str]) -> None:
        if missing := [f"{name!r:.200}" for name in self.specs if name not in given]:
            raise InvalidInput(f"missing {self._side} {', '.join(missing)}")


def bind_inputs(ports: Ports, inputs: Mapping[str, ArrayLike]) -> list[Array]:
    """The arrays in the model's order, each of its input's datatype. States are left out."""
    if not isinstance(inputs, Mapping):
        example = next(iter(ports.specs), "name")
        raise InvalidInput(f"the inputs must be given by name, as in {{{example!r:.200}: array}}")
    arrays = {}
    for name, values in inputs.items():
        spec = ports.find(name)
        if spec.name in arrays:
            raise InvalidInput(f"input {spec.name!r:.200} is given twice, once by its alias")
        arrays[spec.name] = typed(values, spec)
    ports.require_all(arrays)
    return [arrays[name] for name in ports.specs]


def split_batch(
    ports: Ports, shapes: Sequence[Shape], by_sample: bool
) -> tuple[tuple[Shape, ...], int]:
    """Checks the shapes. Returns those of one run, and how many runs the request holds."""
    for spec, shape in zip(ports.specs.values(), shapes, strict=True):
        wanted = spec.shape_signature or ()
        if shape != spec.shape and (
            len(shape) != len(wanted)
            or any(want not in (-1, size) for want, size in zip(wanted, shape, strict=True))
        ):
            free = ", where -1 is any size" if -1 in wanted else ""
            raise InvalidInput(
                f"input {spec.name!r:.200} has shape {list(shape)}; "
                f"the model takes {list(wanted)}{free}"
            )
    if not by_sample:
        return tuple(shapes), 1
    if any(shape[0] != shapes[0][0] for shape in shapes):
        sizes = ", ".join(
            f"{n!r:.200} has {s[0]}" for n, s in zip(ports.specs, shapes, strict=True)
        )
        raise InvalidInput(f"the inputs must have one batch size, but {sizes}")
    return tuple((1, *shape[1:]) for shape in shapes), shapes[0][0]


def typed(values: ArrayLike, spec: TensorSpec) -> Array:
    array = as_array(values)
    if array.dtype == spec.dtype:
        return array
    # An array's datatype was chosen by the caller; that of plain Python numbers was not.
    if not isinstance(values, list | tuple | int | float) or array.dtype.kind not in "iuf":
        raise InvalidInput(
            f"input {spec.name!r:.200} has datatype {array.dtype}; the model takes {spec.dtype}"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype)
    if spec.dtype.kind != "f" and (converted != array).any():
        value = array[converted != array].flat[0]
        raise InvalidInput(f"input {spec.name!r:.200} holds {value}, which is not {spec.dtype}")
    return converted
