"""Several processes' Prometheus metrics, as those of one."""

from collections.abc import Iterable
from typing import TypeAlias

from prometheus_client import Metric
from prometheus_client.registry import Collector

_Series: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]  # a sample's name and labels


class SummedMetrics(Collector):
    """The sums of each process's latest metrics. Counts never fall when a process dies."""

    def __init__(self) -> None:
        self._latest: dict[object, list[Metric]] = {}
        self._retired: list[Metric] = []

    def update(self, process: object, metrics: list[Metric]) -> None:
        self._latest[process] = metrics

    def retire(self, process: object) -> None:
        counts = [metric for metric in self._latest.pop(process, []) if metric.type != "gauge"]
        self._retired = _summed([*self._retired, *counts])

    def collect(self) -> Iterable[Metric]:
        latest = (metric for metrics in self._latest.values() for metric in metrics)
        return _summed([*latest, *self._retired])


def _summed(metrics: list[Metric]) -> list[Metric]:
    families: dict[str, Metric] = {}
    values: dict[str, dict[_Series, list[float]]] = {}
    for metric in metrics:
        families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
        for sample in metric.samples:
            series = (sample.name, tuple(sample.labels.items()))
            values.setdefault(metric.name, {}).setdefault(series, []).append(sample.value)
    for family, found in values.items():
        for (name, labels), each in found.items():
            is_a_time = name.endswith(("_created", "_start_time_seconds", "_timestamp_seconds"))
            families[family].add_sample(name, dict(labels), min(each) if is_a_time else sum(each))
    return list(families.values())
