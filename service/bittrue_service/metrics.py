"""Prometheus metrics. Labels hold only route, model and operator names that exist."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bittrue_service.repository.store import Repository
from bittrue_service.scheduler import Scheduler

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SAMPLES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


class Metrics:
    def __init__(self, scheduler: Scheduler, repository: Repository) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_Levels(scheduler, repository))
        ProcessCollector(registry=registry)
        labels = ["route", "model", "operator"]
        self._requests = Counter(
            "bittrue_requests", "Requests answered", [*labels, "status"], registry=registry
        )

        def histogram(name: str, text: str, by: list[str], buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"bittrue_{name}", text, by, registry=registry, buckets=buckets)

        self._latency = histogram("request_seconds", "Time to the reply", labels, _SECONDS)
        self._waits = histogram("queue_seconds", "Time waiting for a worker", ["model"], _SECONDS)
        self._batches = histogram("batch_size", "Samples in a request", ["model"], _SAMPLES)

    def count_request(
        self, route: str, status: int, seconds: float, model: str = "", operator: str = ""
    ) -> None:
        self._requests.labels(route, model, operator, status).inc()
        self._latency.labels(route, model, operator).observe(seconds)

    def count_inference(self, model: str, samples: int, queue_seconds: float) -> None:
        self._batches.labels(model).observe(samples)
        self._waits.labels(model).observe(queue_seconds)

    def forget_model(self, model: str) -> None:
        for metric in (self._requests, self._latency, self._waits, self._batches):
            metric.remove_by_labels({"model": model})


class _Levels(Collector):
    def __init__(self, scheduler: Scheduler, repository: Repository) -> None:
        self._scheduler, self._repository = scheduler, repository

    def collect(self) -> Iterator[Metric]:
        scheduler = self._scheduler
        yield GaugeMetricFamily("bittrue_queue_length", "Requests waiting", scheduler.waiting)
        yield GaugeMetricFamily("bittrue_bytes_in_flight", "Body bytes held", scheduler.bytes_held)
        ready = GaugeMetricFamily(
            "bittrue_model_ready", "1 if it serves", labels=["model", "version"]
        )
        for entry in self._repository.index():
            ready.add_metric([entry.name, entry.version], entry.served is not None)
        yield ready
