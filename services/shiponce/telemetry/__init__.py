"""Prometheus metrics and OpenTelemetry traces. Both are off until a setting turns them on."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shiponce.settings import Settings
from shiponce.telemetry import metrics_server, trace_settings

TRACE_HEADER = "traceparent"
_propagator = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None
_NO_SPAN = nullcontext(trace.INVALID_SPAN)


@contextmanager
def exported(role: str, settings: Settings) -> Iterator[None]:
    """Serves metrics and exports traces until the block ends, if the settings ask for them."""
    global _tracer
    with ExitStack() as on_exit:
        if settings.metrics_address:
            metrics_server.start(settings.metrics_address)
        if provider := trace_settings.provider_from_environment(default_service_name=f"shiponce-{role}"):
            on_exit.callback(provider.shutdown)  # This sends the spans that are still queued.
            _tracer = provider.get_tracer("shiponce")
        yield


def tracing() -> bool:
    """Whether traces are exported."""
    return _tracer is not None


def span(
    name: str, parent: str | None, attributes: Mapping[str, str], kind: trace.SpanKind = trace.SpanKind.INTERNAL
) -> AbstractContextManager[trace.Span]:
    """A span under `parent`, which is a W3C traceparent. Without a parent, a new trace starts.

    An exception does not mark the span as failed, because a refusal is no error. The caller sets the status.
    """
    if _tracer is None:
        return _NO_SPAN
    context = _propagator.extract({TRACE_HEADER: parent or ""})
    return _tracer.start_as_current_span(
        name, context, kind, attributes, record_exception=False, set_status_on_exception=False
    )


def trace_parent() -> str | None:
    """The current span as a W3C traceparent, to send in a header or store with a deployment."""
    if _tracer is None:
        return None
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get(TRACE_HEADER)
