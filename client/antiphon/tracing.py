"""OpenTelemetry spans, for calls and their stages. With tracing off, nothing of it is imported."""

import contextlib
import functools
import logging
import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

_VARIABLES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)
_MOST_STAGES = 64  # of one span
_FLUSH_TIMEOUT = 2  # seconds

log = logging.getLogger(__name__)
_service_name = "antiphon-client"


class Span:
    """Without a span of OpenTelemetry's inside, it does nothing, and is false.

    Give it only names, counts and times: never a caller's text, and no message that may quote it.
    """

    def __init__(self, inner: Any = None) -> None:
        self._inner, self._stages = inner, 0

    def __bool__(self) -> bool:
        return self._inner is not None

    @property
    def headers(self) -> dict[str, str]:
        """What makes it the parent of another process's spans."""
        headers: dict[str, str] = {}
        if self:
            _propagator().inject(headers, self._context)
        return headers

    def child(self, name: str, kind: str = "INTERNAL", **attributes: object) -> "Span":
        return _start(name, kind, self._context, attributes) if self else self

    def stage(self, name: str, start: float, end: float | None = None, **more: Any) -> None:
        """Adds a child that is over, with times on the monotonic clock. `more` is as for `end`."""
        if self and (stages := self._stages + 1) <= _MOST_STAGES:
            self._stages = stages
            _start(name, "INTERNAL", self._context, {}, start).end(at=end, **more)

    def describe(self, **attributes: object) -> None:
        if self:
            self._inner.set_attributes(_named(attributes))

    def end(self, error: str | None = None, at: float | None = None, **attributes: object) -> None:
        if inner := self._inner:
            from opentelemetry.trace import StatusCode

            self.describe(**attributes)
            if error:
                inner.set_status(StatusCode.ERROR, error)
            inner.end(_wall_time(at))
            self._inner = None

    def as_parent(self) -> contextlib.AbstractContextManager[object]:
        """Spans that are started in the block, or in its tasks, are its children."""
        if not self:
            return contextlib.nullcontext()
        from opentelemetry.trace import use_span

        return use_span(self._inner, record_exception=False, set_status_on_exception=False)

    @property
    def _context(self) -> Any:
        from opentelemetry import trace

        return trace.set_span_in_context(self._inner)


def start_span(
    name: str, kind: str, headers: Mapping[str, Any] | None = None, **attributes: object
) -> Span:
    """Its parent is the `traceparent` among the headers, or else the task's current span."""
    if not _provider():
        return Span()
    parent = _propagator().extract(headers) if headers and "traceparent" in headers else None
    return _start(name, kind, parent, attributes)


def has_current_span() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return bool(trace and trace.get_current_span().get_span_context().is_valid)


def name_service(name: str) -> None:
    """For a server, before its first span. `OTEL_SERVICE_NAME` overrides it."""
    global _service_name
    _service_name = f"antiphon-{name}"
    _own_provider.cache_clear()
    _own_provider()


def flush() -> None:
    """For a process that is about to exit without its clean-ups."""
    if provider := _own_provider():
        thread = threading.Thread(target=provider.force_flush, daemon=True)
        thread.start()
        thread.join(_FLUSH_TIMEOUT)  # as it would go on trying a collector that is down


def _start(
    name: str, kind: str, parent: Any, attributes: Mapping[str, object], at: float | None = None
) -> Span:
    from opentelemetry.trace import SpanKind

    tracer = _provider().get_tracer("antiphon")
    return Span(
        tracer.start_span(
            name, parent, SpanKind[kind], _named(attributes), start_time=_wall_time(at)
        )
    )


def _provider() -> Any:
    """The program's own, if it has set one up."""
    if trace := sys.modules.get("opentelemetry.trace"):
        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider):
            return provider
    return _own_provider()


@functools.cache
def _own_provider() -> Any:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    is_off = exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if is_off or not any(map(os.environ.get, _VARIABLES)):
        return None
    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        processors = [BatchSpanProcessor(_exporter(name.strip())) for name in exporter.split(",")]
    except (ImportError, KeyError) as missing:
        log.warning("no traces are sent, for want of %s; install the extra `tracing`", missing)
        return None
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": _service_name}))
    provider = TracerProvider(resource=resource)
    for processor in processors:
        provider.add_span_processor(processor)
    return provider


def _exporter(name: str) -> Any:
    from importlib.metadata import entry_points

    if name == "otlp":
        variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf")
        name = "otlp_proto_grpc" if protocol.strip() == "grpc" else "otlp_proto_http"
    return entry_points(group="opentelemetry_traces_exporter")[name].load()()


@functools.cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def _named(attributes: Mapping[str, object]) -> dict[str, Any]:
    return {f"antiphon.{name}": value for name, value in attributes.items() if value is not None}


def _wall_time(monotonic: float | None) -> int | None:
    """In nanoseconds since 1970."""
    return (
        None if monotonic is None else time.time_ns() - round(1e9 * (time.monotonic() - monotonic))
    )
