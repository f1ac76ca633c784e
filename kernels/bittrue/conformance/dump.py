"""Checks a dump whose tensors may be partial, padded or in another order, and its constants."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bittrue.conformance.compare import compare_with, differing
from bittrue.conformance.layout import Layout
from bittrue.conformance.memory_order import ORDERS, Dumped, Evidence, Order, readings
from bittrue.conformance.replay import whole_run
from bittrue.conformance.verdict import TensorFinding
from bittrue.errors import InvalidInput
from bittrue.runtime.thread_pool import WorkerPool, check_stop
from bittrue.tensor import Array

# Another order must be this many times closer than the file's own before it is believed.
_CLOSER = 2
# Fewer values are close by chance, so they tell an order only if they are right.
_FEWEST_VALUES = 32
# Faults spread, so only the first tensors of a run tell its order.
_TELLING_TENSORS = 3
# With a smaller error, a tensor is plainly in the order that it was read in.
_SCRAMBLED = 0.25


@dataclass(frozen=True)
class ReadDump:
    inputs: Mapping[str, Array]
    results: Mapping[str, Evidence]
    constants: tuple[TensorFinding, ...]
    # The order that the tensors turned out to be in, if none was stated.
    found_order: Order | None


def read_dump(
    layout: Layout,
    given: Mapping[str, Array],
    dumped: Mapping[str, Dumped],
    stated: Order | None,
    pool: WorkerPool,
) -> ReadDump:
    """`dumped` has computed tensors, constants, and at least the inputs that `given` lacks."""
    best: _Reading | None = None
    for order in (stated,) if stated else (None, *ORDERS):
        # A rig may dump the input as the device holds it, or keep the file that it was fed.
        for input_order in dict.fromkeys((order, None)):
            if best is None or not best.is_exact:
                reading = _Reading(layout, given, dumped, order, input_order, best, pool)
                if best is None or reading.error * (1 if stated else _CLOSER) < best.error:
                    best = reading
    assert best is not None
    return best.finish(is_stated=stated is not None)


class _Reading:
    """The dump, on the assumption that the device keeps its tensors in `order`."""

    def __init__(
        self,
        layout: Layout,
        given: Mapping[str, Array],
        dumped: Mapping[str, Dumped],
        order: Order | None,
        input_order: Order | None,
        earlier: "_Reading | None",
        pool: WorkerPool,
    ) -> None:
        self._layout, self._dumped, self._order = layout, dumped, order
        self._inputs, self.error, self.is_exact = dict(given), math.inf, False
        self._unfit: str | None = None
        self._is_input_moved = False
        kinds = {name: each.kind for name, each in layout.tensors.items() if name in dumped}
        self._computed = [name for name, kind in kinds.items() if kind == "computed"]
        self._constants = [name for name, kind in kinds.items() if kind == "constant"]
        self._run: dict[int, Array] = {}
        self._twice = [name for name in kinds if name in given]
        for name in (x for x in kinds if kinds[x] in ("input", "state") and x not in given):
            whole = [x for x in self._ways(name, input_order) if x.whole is not None]
            if not whole or whole[0].whole is None:
                self._unfit = name
                return
            self._inputs[name] = whole[0].whole
            self._is_input_moved |= whole[0].order is not None
        if earlier and earlier._run and _are_same(earlier._inputs, self._inputs):
            self._run = earlier._run
        else:
            self._run = whole_run(layout, self._inputs, pool)
        # A vector is the same in most orders, and so tells nothing unless there is no other.
        telling = sorted(self._computed, key=self._is_vector)[:_TELLING_TENSORS]
        errors = [self._least_error(name) for name in telling]
        # One broken layer must not hide the order of the others.
        self.error = sum(min(each, 1.0) / 4**n for n, each in enumerate(errors))
        self.is_exact = self.error == 0

    def finish(self, is_stated: bool) -> ReadDump:
        if self._unfit:
            raise self._wrong_size(self._unfit, "; an input must be whole")
        for name in self._twice:
            self._require_same(name)
        results = {name: self._settled(name) for name in self._computed}
        constants = []
        for name in self._constants:
            evidence = self._settled(name)
            difference = compare_with(self._expected(name), evidence, 0)
            constants.append(TensorFinding.of(name, evidence, difference, None))
        orders = [self._order] * self._is_input_moved + [x.order for x in results.values()]
        found = None if is_stated else next(filter(None, orders), None)
        return ReadDump(self._inputs, results, tuple(constants), found)

    def _least_error(self, name: str) -> float:
        """An order is defined for images. A device may keep other ranks as the model has them."""
        orders = {self._order} if len(self._shape(name)) == 4 else {self._order, None}
        return min(self._closest(name, self._ways(name, each))[1] for each in orders)

    def _require_same(self, name: str) -> None:
        """Or the first layer would be blamed for an image that the device resized its own way."""
        ways = (way for order in (None, *ORDERS) for way in self._ways(name, order))
        if all(compare_with(self._inputs[name], each, 0).mismatches for each in ways):
            raise InvalidInput(
                f"{self._dumped[name].origin} and --input, the input given beside the dump, are "
                f"both {name!r:.200}, and they differ; leave out the one that was not run"
            )

    def _settled(self, name: str) -> Evidence:
        evidence, error = self._closest(name, self._ways(name, self._order))
        if error and self._order:
            # Devices convert their outputs back, and keep weights as the file has them.
            plain, plain_error = self._closest(name, self._ways(name, None))
            if plain_error * _CLOSER < error:
                evidence = plain
        elif error > _SCRAMBLED:
            # One kernel alone may write another order.
            ways = [way for order in ORDERS for way in self._ways(name, order)]
            other, other_error = self._closest(name, [x for x in ways if x.whole is not None])
            # Rows padded by guesswork are no likelier than an order of that very size.
            is_guess = bool(evidence and evidence.placement)
            if other_error * (1 if is_guess else _CLOSER) < min(error, 1):
                evidence = other
        if evidence is None:
            raise self._wrong_size(name)
        if evidence.whole is not None and evidence.dumped.crc32:
            if not evidence.has_crc32_of(evidence.whole):
                raise InvalidInput(
                    f"{evidence.dumped.origin} does not have the CRC-32 given for it"
                )
            return replace(evidence, dumped=replace(evidence.dumped, crc32=()))
        return evidence

    def _ways(self, name: str, order: Order | None) -> list[Evidence]:
        check_stop()
        arguments = self._dumped[name], self._shape(name), self._layout.channels_first
        ways = list(readings(*arguments, order)) if order else []
        if not any(each.whole is not None for each in ways):
            plain = list(readings(*arguments, None))
            ways = [x for x in plain if x.whole is not None] or ways or plain
        return ways

    def _closest(self, name: str, ways: list[Evidence]) -> tuple[Evidence | None, float]:
        errors = [_error(self._expected(name), each) for each in ways]
        return (ways[int(np.argmin(errors))], min(errors)) if ways else (None, math.inf)

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._layout.tensors[name].spec.shape or ()

    def _is_vector(self, name: str) -> bool:
        return sum(size != 1 for size in self._shape(name)) < 2

    def _expected(self, name: str) -> Array:
        view = self._layout.tensors[name].view
        return view.of(self._run[view.tensor])

    def _wrong_size(self, name: str, rule: str = "") -> InvalidInput:
        dumped, spec = self._dumped[name], self._layout.tensors[name].spec
        values, shape = dumped.values, list(self._shape(name))
        if values is None:
            found = "only a CRC-32"
        elif values.ndim > 1:
            found = f"shape {list(values.shape)}"
        else:
            found = f"{values.nbytes:,} bytes" if dumped.is_raw else f"{values.size:,} values"
        return InvalidInput(
            f"{dumped.origin} has {found}, but {name!r:.200} has {spec.dtype} {shape}, "
            f"{math.prod(shape):,} values{rule}"
        )


def _are_same(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return all(first[name].tobytes() == second[name].tobytes() for name in first)


def _error(expected: Array, evidence: Evidence) -> float:
    """The mean difference, over the mean distance of the values from their mean. At most 1."""
    at, values = evidence.known
    if not at.size:
        return float(bool(evidence.dumped.crc32) and not evidence.has_crc32_of(expected))
    ours = expected.reshape(-1)[at]
    if not differing(ours, values, 0).any():
        return 0.0
    with np.errstate(all="ignore"):
        wide = ours.astype(np.float64)
        error = float(np.abs(wide - values).mean() / np.abs(wide - wide.mean()).mean())
    return error if at.size >= _FEWEST_VALUES and error < 1 else 1.0
