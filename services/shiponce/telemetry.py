"""Prometheus metrics and OpenTelemetry traces. Each is off, and costs next to nothing, until its address is set."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import prometheus_client
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shiponce.client.connection import split_address
from shiponce.problems import SetupError
from shiponce.settings import Settings

TRACE_HEADER = "traceparent"
_propagator = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None


@contextmanager
def exported(role: str, settings: Settings) -> Iterator[None]:
    global _tracer
    if settings.metrics_address:
        host, port = split_address(settings.metrics_address)
        try:
            prometheus_client.start_http_server(port, host)
        except OSError as error:
            advice = "Give each service a SHIPONCE_METRICS_ADDRESS of its own."
            raise SetupError(
                f"Cannot serve metrics on {settings.metrics_address}: {error.strerror}. {advice}"
            ) from None
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        yield
        return
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or f"shiponce-{role}"
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("shiponce")
    try:
        yield
    finally:
        provider.shutdown()


def tracing() -> bool:
    return _tracer is not None


def span(
    name: str, parent: str | None, attributes: Mapping[str, str], kind: trace.SpanKind = trace.SpanKind.INTERNAL
) -> AbstractContextManager[trace.Span]:
    """`parent` is a W3C traceparent; without one, a new trace starts. The caller decides what counts as an error."""
    if _tracer is None:
        return nullcontext(trace.INVALID_SPAN)
    context = _propagator.extract({TRACE_HEADER: parent or ""})
    return _tracer.start_as_current_span(
        name, context, kind, attributes, record_exception=False, set_status_on_exception=False
    )


def trace_parent() -> str | None:
    """The current span, in the form that a header or a row carries."""
    if _tracer is None:
        return None
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get(TRACE_HEADER)
