"""Prometheus metrics. No label ever holds an id."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_GAUGES = {
    "model_age_seconds": "Seconds since the served model file was written",
    "events_waiting": "Rows in the store that the model does not hold yet",
    "store_up": "1 while the store can be read",
}


class Monitor:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        seconds = Histogram(
            "kithrec_request_seconds",
            "Time to answer",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._get_histogram: Any = lru_cache(None)(seconds.labels)
        self.reloads = Counter(
            "kithrec_reloads", "New model files, by outcome", ["outcome"], registry=registry
        )
        self.unknown_users = Counter(
            "kithrec_unknown_users", "Ids that were served as guests", registry=registry
        )
        self.short_lists = Counter(
            "kithrec_short_lists", "Lists with fewer than were asked for", registry=registry
        )

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._get_histogram(route, status).observe(seconds)

    def format_metrics(self, gauges: Mapping[str, float]) -> bytes:
        """Return the metrics as text. Counters are summed over workers; `gauges` are local."""
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry) + generate_latest(_Gauges(gauges))


class _Gauges(dict[str, float]):
    def collect(self) -> list[GaugeMetricFamily]:
        return [GaugeMetricFamily(f"kithrec_{name}", _GAUGES[name], self[name]) for name in self]
