"""A model version's counts and times, in the form of Triton's statistics extension."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

COMPUTE_PHASES = ("compute_input", "compute_infer", "compute_output")
_PHASES = ("success", "fail", "queue", *COMPUTE_PHASES, "cache_hit", "cache_miss")
_MOST_BATCH_SIZES = 256


@dataclass
class _Duration:
    count: int = 0
    ns: int = 0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.ns += int(seconds * 1e9)


class Statistics:
    """Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._phases = {phase: _Duration() for phase in _PHASES}
        self._by_batch: dict[int, dict[str, _Duration]] = {}
        self._samples = 0
        self._last = 0.0

    def add_success(self, samples: int, seconds: Mapping[str, float]) -> None:
        self._samples += samples
        self._last = time.time()
        for phase, amount in seconds.items():
            self._phases[phase].add(amount)
        if samples in self._by_batch or len(self._by_batch) < _MOST_BATCH_SIZES:
            batch = self._by_batch.setdefault(samples, defaultdict(_Duration))
            for phase in COMPUTE_PHASES:
                batch[phase].add(seconds[phase])

    def add_failure(self, seconds: float) -> None:
        self._phases["fail"].add(seconds)

    def report(self) -> dict[str, Any]:
        """Dataclasses are left for the JSON encoder."""
        return {
            "last_inference": int(self._last * 1000),
            "inference_count": self._samples,
            "execution_count": self._phases["success"].count,
            "inference_stats": self._phases,
            "batch_stats": [{"batch_size": n, **self._by_batch[n]} for n in sorted(self._by_batch)],
            "response_stats": {},
            "memory_usage": [],
        }
