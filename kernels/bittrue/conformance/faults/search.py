"""Which usual faults give a wrong result exactly, and which a test case would expose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain

import numpy as np

from bittrue.backend import Step
from bittrue.conformance.compare import differing
from bittrue.conformance.faults.catalog import FAULTS, Fault, pair_of
from bittrue.conformance.faults.guesses import Guesser
from bittrue.conformance.faults.site import ByElement, Site, has_quantized
from bittrue.errors import Error
from bittrue.memory import reserved
from bittrue.ops.slicing import BYTES_PER_ELEMENT, operand_elements
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array

_PROBE = 96
_CHUNK = 2**15
_LONGEST_TAIL = 15
_SCALE_FAULTS = {name for name, each in FAULTS.items() if each.kind == "per_tensor_scale"}


class _Search:
    """Tries the usual faults on one call, against what is known of the device's result.

    `actual` holds the device's values where `known` is set, or everywhere. `has_crc32` tells
    whether a whole result has the device's checksum.
    """

    def __init__(
        self,
        site: Site,
        actual: Array,
        known: Array | None = None,
        has_crc32: Callable[[Array], bool] | None = None,
    ) -> None:
        self._site, self._shape, self._has_crc32 = site, actual.shape, has_crc32
        self._given = site.flatten(actual)
        self._at = np.arange(actual.size) if known is None else np.flatnonzero(site.flatten(known))
        self._wrong = differing(site.expected, self._given, 0)
        self._first: ByElement | None = None

    def faults(self) -> tuple[Fault, ...]:
        if not (self._wrong.any() or self._has_crc32):
            return ()
        tail = self._unwritten_tail()
        found = self._singles(self._at)
        if tail is not None and not self._wrong[~tail].any():
            found.append("unwritten_channels")
        elif self._has_crc32 and not found:
            found += self._unwritten_by_crc32()
        if found:
            return tuple(FAULTS[name] for name in found)
        pairs = self._pairs()
        if not pairs and tail is not None:
            pairs = [(x, "unwritten_channels") for x in self._singles(np.flatnonzero(~tail))]
        return tuple(pair_of(*each) for each in pairs)

    def result(self) -> Array | None:
        """The whole output under the first fault that fitted."""
        return None if self._first is None else self._whole(self._first)

    def _singles(self, at: Array) -> list[str]:
        probe, site = self._probe(at), self._site
        guesser = Guesser(site, lambda quantized: _gives(quantized, site.expected, probe))
        return self._fitting(guesser, at, probe)

    def _pairs(self) -> list[tuple[str, str]]:
        """Each pair would take a pass over the whole output, if only a CRC-32 could refute it."""
        if not self._wrong.any():
            return []
        probe, pairs = self._probe(self._at), dict[frozenset[str], tuple[str, str]]()
        for first, site, weighted in Guesser(self._site, lambda _: True).first_faults():
            base = weighted.result(probe)
            guesser = Guesser(site, partial(_gives_at, probe, base), weighted)
            for second in self._fitting(guesser, self._at, probe):
                if second != first and not {first, second} <= _SCALE_FAULTS:
                    pairs.setdefault(frozenset((first, second)), (first, second))
        return list(pairs.values())

    def _fitting(self, guesser: Guesser, at: Array, probe: Array) -> list[str]:
        fitting: set[str] = set()
        for guess in chain(guesser, guesser.plumbing()):
            # With no wrong value to refute them, go on only among faults of the same kind.
            if fitting and not self._wrong.any() and not _is_akin(guess.fault, fitting):
                continue
            if (
                guess.fault not in fitting
                and _agrees(guess.codes, self._given, probe)
                and guess.is_fair()
                and all(_agrees(guess.codes, self._given, part) for part in _chunks(at))
                and (not self._has_crc32 or self._has_crc32(self._whole(guess.codes)))
            ):
                fitting.add(guess.fault)
                self._first = self._first or guess.codes
        return [name for name in FAULTS if name in fitting]

    def _probe(self, at: Array) -> Array:
        """The wrong elements are the sensitive ones, and right ones rule out a broad fault."""
        wrong = at[self._wrong[at]]
        return np.concatenate([wrong[_sample(wrong.size)], at[_sample(at.size)]])

    def _whole(self, quantized: ByElement) -> Array:
        check_stop()
        size = self._given.size
        result = np.empty(size, self._given.dtype)
        places = self._site.flatten(np.arange(size))
        for part in _chunks(np.arange(size)):
            result[places[part]] = quantized(part)
        return result.reshape(self._shape)

    def _unwritten_tail(self) -> Array | None:
        """Marks the last channels, if they hold one value where they should not."""
        output = self._site.call.output
        channels = output.shape[-1] if output.shape else 1
        channel, last = self._at % channels, self._at[self._at % channels == channels - 1]
        if not last.size:
            return None
        value = self._given[last[0]]
        start = channel[self._given[self._at] != value].max(initial=-1) + 1
        tail = np.arange(self._given.size) % channels >= start
        wrong = np.flatnonzero(self._wrong & tail)
        # A lone element that is off by one is a rounding, whatever it holds.
        is_plain = wrong.size > 1 and np.ptp(self._site.expected[wrong].astype(float)) > 0
        is_blank = (
            value in self._blanks
            and wrong.size > 0
            and abs(self._site.expected[wrong].astype(float) - value).max() > 1
        )
        return tail if start > 0 and (is_plain or is_blank) else None

    @property
    def _blanks(self) -> set[int]:
        output = self._site.call.output
        return {0, int(output.zero_points.flat[0]) if has_quantized(output) else 0}

    def _unwritten_by_crc32(self) -> list[str]:
        expected, shape = self._site.expected, self._site.call.output.shape
        channels = shape[-1] if shape else 1
        for count in range(1, min(channels, _LONGEST_TAIL + 1)):
            tail = np.arange(expected.size) % channels >= channels - count
            for value in self._blanks:
                quantized = np.where(tail, value, expected).__getitem__
                if self._has_crc32 and self._has_crc32(self._whole(quantized)):
                    self._first = quantized
                    return ["unwritten_channels"]
        return []


@contextmanager
def _searching(step: Step) -> Iterator[None]:
    """A call whose parts cannot be taken as the usual kernels take them has no usual fault."""
    memory = reserved(BYTES_PER_ELEMENT * operand_elements(step.call))
    with memory, np.errstate(all="ignore"), suppress(Error):
        yield


def fitting_faults(
    step: Step, inputs: Sequence[Array], expected: Sequence[Array], actual: Sequence[Array]
) -> tuple[Fault, ...]:
    """`step` has a reference kernel, and gives `expected` for the inputs."""
    with _searching(step):
        if site := Site.of(step, inputs, expected):
            return _Search(site, actual[0]).faults()
    return ()


def faults_of_part(
    step: Step,
    inputs: Sequence[Array],
    expected: Array,
    part: tuple[Array, Array],
    has_crc32: Callable[[Array], bool] | None,
) -> tuple[tuple[Fault, ...], Array | None]:
    """`part` is a result and a mask of its known elements. Also gives the first fault's result."""
    with _searching(step):
        if site := Site.of(step, inputs, [expected]):
            search = _Search(site, *part, has_crc32)
            return search.faults(), search.result()
    return (), None


def exposed_faults(step: Step, inputs: Sequence[Array], expected: Sequence[Array]) -> list[str]:
    """The faults that change the result, in whichever of their ways they are built."""
    exposed: dict[str, bool] = {}
    with _searching(step):
        site = Site.of(step, inputs, expected)
        if site is None:
            return []
        for guess in Guesser(site, lambda quantized: _gives(quantized, site.expected)):
            if exposed.get(guess.fault, True) and guess.is_fair():
                exposed[guess.fault] = not _gives(guess.codes, site.expected)
    return [name for name in FAULTS if exposed.get(name)]


def _is_akin(fault: str, others: set[str]) -> bool:
    return any(FAULTS[each].kind == FAULTS[fault].kind for each in others)


def _sample(size: int) -> Array:
    # Even steps could land on one channel every time.
    return np.arange(size) if size <= _PROBE else np.random.default_rng(0).choice(size, _PROBE)


def _chunks(at: Array) -> Iterator[Array]:
    return (at[n : n + _CHUNK] for n in range(0, at.size, _CHUNK))


def _gives(quantized: ByElement, target: Array, probe: Array | None = None) -> bool:
    if probe is not None and not _agrees(quantized, target, probe):
        return False
    return all(_agrees(quantized, target, part) for part in _chunks(np.arange(target.size)))


def _agrees(quantized: ByElement, target: Array, at: Array) -> bool:
    return not at.size or _gives_at(at, target[at], quantized)


def _gives_at(at: Array, values: Array, quantized: ByElement) -> bool:
    check_stop()
    return not differing(values, quantized(at), 0).any()
