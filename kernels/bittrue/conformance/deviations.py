"""Profiles such as `tflite-micro+single_rounding`: a profile's kernels with a usual fault."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.backend import Step
from bittrue.call import Call
from bittrue.conformance.faults.catalog import FAULTS
from bittrue.conformance.faults.guesses import Guesser
from bittrue.conformance.faults.site import ByElement, Site
from bittrue.errors import Error
from bittrue.ops.kernel import ReferenceKernel
from bittrue.registry import Deviations, Key
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array

_CHUNK = 2**15


class _Deviating(ReferenceKernel):
    """Computes what the fault search computes, so a named fault gives the diagnosed result."""

    def __init__(self, key: Key, fault: str, call: Call, rule: Rule) -> None:
        self._key, self._fault = key, fault
        self._sound = default_catalog().registry[key].prepare(call, rule)

    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        results = [np.empty(each.shape, each.dtype) for each in call.outputs]
        task = self._sound.resize(call)
        task.run(inputs, results, range(task.parts))
        step = Step(default_catalog().operators[call.op], call, self._key, self._sound, (), (), ())
        try:
            site = Site.of(step, inputs, results)
            faulty = self._faulty(site) if site else None
        except Error:
            # The search finds no usual fault in such a call either.
            return results
        if site and faulty is not None:
            places = site.flatten(np.arange(faulty.size).reshape(results[0].shape))
            results[0].reshape(-1)[places] = faulty
        return results

    def _faulty(self, site: Site) -> Array | None:
        """Of the ways to build the fault, the first that fits the profile's own kernel."""

        def whole(values: ByElement) -> Array:
            chunks = []
            for start in range(0, site.expected.size, _CHUNK):
                check_stop()
                chunks.append(values(np.arange(start, min(start + _CHUNK, site.expected.size))))
            return np.concatenate(chunks)

        def finish(guesser: Guesser, fault: str) -> Array | None:
            guesses = chain(guesser, guesser.plumbing())
            found = next((x for x in guesses if x.fault == fault and x.is_fair()), None)
            return None if found is None else whole(found.codes)

        def sound_for(result: Array) -> Callable[[ByElement], bool]:
            return lambda values: np.array_equal(whole(values), result)

        guesser = Guesser(site, sound_for(site.expected))
        first, _, second = self._fault.partition("+")
        if not second:
            return finish(guesser, first)
        for name, changed, weighted in guesser.first_faults():
            if name in (first, second):
                alone = whole(weighted.result)
                both = finish(
                    Guesser(changed, sound_for(alone), weighted), second if name == first else first
                )
                return alone if both is None else both
        # Only one of the two can touch this call.
        found = finish(guesser, first)
        return finish(guesser, second) if found is None else found


# What unwritten channels hold is not known.
_NAMES = tuple(name for name in FAULTS if name != "unwritten_channels")
DEVIATIONS = Deviations(_NAMES, lambda key, fault: partial(_Deviating, key, fault))
