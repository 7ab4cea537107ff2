"""The Prometheus metrics that every server has."""

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from antiphon import __version__


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    build = Gauge("antiphon_build_info", "Names the release.", ["version"], registry=registry)
    build.labels(__version__).set(1)
    return registry
