"""Which usual faults give a wrong result exactly, and which a test case would expose."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bittrue.backend import Step
from bittrue.conformance.compare import differing
from bittrue.conformance.faults.catalog import FAULTS, Fault
from bittrue.conformance.faults.guesses import Guesser
from bittrue.conformance.faults.site import ByElement, Site
from bittrue.errors import Error
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array

_PROBE = 96
_CHUNK = 2**15


def fitting_faults(
    step: Step, inputs: Sequence[Array], expected: Sequence[Array], actual: Sequence[Array]
) -> tuple[Fault, ...]:
    """`step` has a reference kernel, and gives `expected` for the inputs."""
    fitting: set[str] = set()
    # A call whose parts cannot be taken as the usual kernels take them has no usual fault.
    with np.errstate(all="ignore"), suppress(Error):
        site = Site.of(step, inputs, expected)
        if site is None:
            return ()
        given = site.flatten(actual[0])
        wrong = np.flatnonzero(differing(site.expected, given, 0))
        if not wrong.size:
            return ()
        # The wrong elements are the sensitive ones, and right ones rule out a fault that is broad.
        probe = np.concatenate([wrong[_sample(wrong.size)], _sample(given.size)])
        for guess in Guesser(site, lambda quantized: _gives(quantized, site.expected, probe)):
            if (
                guess.fault not in fitting
                and _agrees(guess.codes, given, probe)
                and guess.is_fair()
                and _gives(guess.codes, given)
            ):
                fitting.add(guess.fault)
    return tuple(fault for name, fault in FAULTS.items() if name in fitting)


def exposed_faults(step: Step, inputs: Sequence[Array], expected: Sequence[Array]) -> list[str]:
    """The faults that change the result, in whichever of their ways they are built."""
    exposed: dict[str, bool] = {}
    with np.errstate(all="ignore"), suppress(Error):
        site = Site.of(step, inputs, expected)
        if site is None:
            return []
        for guess in Guesser(site, lambda quantized: _gives(quantized, site.expected)):
            if exposed.get(guess.fault, True) and guess.is_fair():
                exposed[guess.fault] = not _gives(guess.codes, site.expected)
    return [name for name in FAULTS if exposed.get(name)]


def _sample(size: int) -> Array:
    # Even steps could land on one channel every time.
    return np.arange(size) if size <= _PROBE else np.random.default_rng(0).choice(size, _PROBE)


def _gives(quantized: ByElement, target: Array, probe: Array | None = None) -> bool:
    if probe is not None and not _agrees(quantized, target, probe):
        return False
    starts = range(0, target.size, _CHUNK)
    return all(
        _agrees(quantized, target, np.arange(n, min(n + _CHUNK, target.size))) for n in starts
    )


def _agrees(quantized: ByElement, target: Array, at: Array) -> bool:
    check_stop()
    return not differing(target[at], quantized(at), 0).any()
