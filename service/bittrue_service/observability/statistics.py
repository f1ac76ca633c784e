"""A model version's counts and times, in the form of Triton's statistics extension."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

COMPUTE_PHASES = ("compute_input", "compute_infer", "compute_output")
_PHASES = ("success", "fail", "queue", *COMPUTE_PHASES, "cache_hit", "cache_miss")
_MAX_BATCH_SIZES = 256


@dataclass(slots=True)
class Execution:
    """One run of a model, which several requests may have shared."""

    samples: int
    seconds: float
    is_counted: bool = False


@dataclass
class _Duration:
    count: int = 0
    ns: int = 0

    def merge(self, other: "_Duration") -> None:
        self.count += other.count
        self.ns += other.ns


class Statistics:
    """Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._phases = {phase: _Duration() for phase in _PHASES}
        self._by_batch: dict[int, dict[str, _Duration]] = {}
        self._samples = self._executions = 0
        self._last = 0.0

    def add_success(self, samples: int, seconds: Mapping[str, float], execution: Execution) -> None:
        """As in Triton, each request counts its whole run, and `batch_stats` counts runs."""
        is_new, execution.is_counted = not execution.is_counted, True
        self._samples += samples
        self._executions += is_new
        self._last = time.time()
        for phase, amount in seconds.items():
            duration = self._phases[phase]
            duration.count += 1
            duration.ns += int(amount * 1e9)
        for phase, duration in self._batch(execution.samples).items():
            duration.count += is_new
            if is_new or phase != "compute_infer":
                duration.ns += int(seconds[phase] * 1e9)

    def add_failure(self, seconds: float) -> None:
        self._phases["fail"].merge(_Duration(1, int(seconds * 1e9)))

    def merge(self, other: "Statistics") -> None:
        self._samples += other._samples
        self._executions += other._executions
        self._last = max(self._last, other._last)
        for phase, duration in self._phases.items():
            duration.merge(other._phases[phase])
        for size, phases in other._by_batch.items():
            for phase, duration in self._batch(size).items():
                duration.merge(phases[phase])

    def report(self) -> dict[str, Any]:
        """Dataclasses are left for the JSON encoder."""
        return {
            "last_inference": int(self._last * 1000),
            "inference_count": self._samples,
            "execution_count": self._executions,
            "inference_stats": self._phases,
            "batch_stats": [{"batch_size": n, **self._by_batch[n]} for n in sorted(self._by_batch)],
            "response_stats": {},
            "memory_usage": [],
        }

    def _batch(self, size: int) -> dict[str, _Duration]:
        if size not in self._by_batch and len(self._by_batch) < _MAX_BATCH_SIZES:
            self._by_batch[size] = {phase: _Duration() for phase in COMPUTE_PHASES}
        return self._by_batch.get(size, {})
