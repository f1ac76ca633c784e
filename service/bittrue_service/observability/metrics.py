"""Prometheus metrics. Labels hold only route, model and operator names that exist."""

import itertools
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from bittrue_service.repository.store import Repository
from bittrue_service.scheduling.admission import Scheduler

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SAMPLES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
# Over several processes, these are the least: the earliest time, or ready only if all are.
_NOT_ADDED = ("_created", "_start_time_seconds", "_model_ready")


class Metrics:
    def __init__(self, scheduler: Scheduler, repository: Repository) -> None:
        labels = ["model", "route", "operator"]
        self._requests = _Counts("requests", "Requests answered", [*labels, "status"])
        self._latency = _Counts("request_seconds", "Time to the reply", labels, _SECONDS)
        self._waits = _Counts("queue_seconds", "Time waiting for a worker", ["model"], _SECONDS)
        self._batches = _Counts("batch_size", "Samples in a request", ["model"], _SAMPLES)
        self._runs = _Counts("run_size", "Samples in a run of the model", ["model"], _SAMPLES)
        self._all = self._requests, self._latency, self._waits, self._batches, self._runs
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        for collector in (_Levels(scheduler, repository), *self._all):
            self.registry.register(collector)

    def count_request(
        self, route: str, status: int, seconds: float, model: str = "", operator: str = ""
    ) -> None:
        self._requests.add((model, route, operator, status), 1)
        self._latency.add((model, route, operator), seconds)

    def count_inference(
        self, model: str, samples: int, queue_seconds: float, run_size: int | None
    ) -> None:
        """Of the requests that shared a run, only one gives its size."""
        self._batches.add((model,), samples)
        self._waits.add((model,), queue_seconds)
        if run_size is not None:
            self._runs.add((model,), run_size)

    def forget_model(self, model: str) -> None:
        for counts in self._all:
            for labels in [labels for labels in counts.series if labels[0] == model]:
                del counts.series[labels]


class _Series:
    def __init__(self, buckets: int) -> None:
        self.created, self.total, self.counts = time.time(), 0.0, [0] * buckets


class _Counts(Collector):
    """A histogram, or without bounds a counter. Only the event loop's thread uses it.

    The library's own take a lock for each number, which costs a tenth of a small request.
    """

    def __init__(
        self, name: str, text: str, labels: list[str], bounds: tuple[float, ...] = ()
    ) -> None:
        self._name, self._text, self._labels, self._bounds = f"bittrue_{name}", text, labels, bounds
        self.series = defaultdict[tuple[object, ...], _Series](lambda: _Series(len(bounds) + 1))

    def add(self, labels: tuple[object, ...], value: float) -> None:
        series = self.series[labels]
        series.total += value
        series.counts[bisect_left(self._bounds, value)] += 1

    def collect(self) -> Iterator[Metric]:
        kind = HistogramMetricFamily if self._bounds else CounterMetricFamily
        family = kind(self._name, self._text, labels=self._labels)
        bounds = [*map(floatToGoString, self._bounds), "+Inf"]
        for labels, series in self.series.items():
            values = list(map(_label, labels))
            if isinstance(family, HistogramMetricFamily):
                buckets = zip(bounds, itertools.accumulate(series.counts), strict=True)
                family.add_metric(values, list(buckets), series.total)
            else:
                family.add_metric(values, series.total)
            named = dict(zip(self._labels, values, strict=True))
            family.add_sample(f"{self._name}_created", named, series.created)
        yield family


def _label(value: object) -> str:
    """A model's name may hold control characters, for which the format has no escapes."""
    text = str(value)
    return text if text.isprintable() else text.encode("unicode_escape").decode()


def exposition(processes: list[list[Metric]]) -> bytes:
    """The text for Prometheus, with every process's series added up."""
    return generate_latest(_Sum(family for families in processes for family in families))


class _Sum(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._parts: dict[str, list[Metric]] = {}
        for family in families:
            self._parts.setdefault(family.name, []).append(family)

    def collect(self) -> Iterator[Metric]:
        for name, parts in self._parts.items():
            series: dict[object, list[Sample]] = {}
            for sample in (sample for part in parts for sample in part.samples):
                series.setdefault((sample.name, *sample.labels.items()), []).append(sample)
            family = Metric(name, parts[0].documentation, parts[0].type)
            for samples in series.values():
                values = [sample.value for sample in samples]
                value = min(values) if samples[0].name.endswith(_NOT_ADDED) else sum(values)
                family.samples.append(samples[0]._replace(value=value))
            yield family


class _Levels(Collector):
    def __init__(self, scheduler: Scheduler, repository: Repository) -> None:
        self._scheduler, self._repository = scheduler, repository

    def collect(self) -> Iterator[Metric]:
        scheduler = self._scheduler
        yield GaugeMetricFamily("bittrue_queue_length", "Requests waiting", scheduler.waiting)
        yield GaugeMetricFamily("bittrue_bytes_in_flight", "Body bytes held", scheduler.bytes_held)
        reserved = scheduler.memory.reserved
        yield GaugeMetricFamily("bittrue_memory_reserved_bytes", "For running jobs", reserved)
        ready = GaugeMetricFamily(
            "bittrue_model_ready", "1 if it serves", labels=["model", "version"]
        )
        for entry in self._repository.index():
            ready.add_metric([_label(entry.name), entry.version], entry.served is not None)
        yield ready
