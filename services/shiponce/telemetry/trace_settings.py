"""Sets up tracing from the standard OTEL_* variables.

The OpenTelemetry SDK's classes read most of them, and log any value that they cannot use. This module decides whether
tracing is on, chooses the exporters, and names in the log each variable that nothing will read.
"""

import os
import re
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

import structlog

from shiponce.problems import SetupError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = structlog.get_logger()

# Any one of these turns tracing on.
_SWITCHES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
# The entry point of the exporter for each OTLP protocol.
_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}

# The variables that this module or the SDK reads while tracing is on.
_USED = re.compile(
    r"""OTEL_(
        SDK_DISABLED | SERVICE_NAME | RESOURCE_ATTRIBUTES | EXPERIMENTAL_RESOURCE_DETECTORS
      | TRACES_(EXPORTER|SAMPLER|SAMPLER_ARG)
      | EXPORTER_OTLP_(TRACES_)?(ENDPOINT|PROTOCOL|HEADERS|TIMEOUT|COMPRESSION|INSECURE)
      | EXPORTER_OTLP_(TRACES_)?(CERTIFICATE|CLIENT_CERTIFICATE|CLIENT_KEY)
      | BSP_(SCHEDULE_DELAY|MAX_QUEUE_SIZE|MAX_EXPORT_BATCH_SIZE)
      | (SPAN_|EVENT_|LINK_)?ATTRIBUTE_COUNT_LIMIT | (SPAN_)?ATTRIBUTE_VALUE_LENGTH_LIMIT
      | SPAN_(EVENT|LINK)_COUNT_LIMIT
    )""",
    re.VERBOSE,
)
# With these values, a variable asks for what shiponce does anyway, so it needs no warning.
_NO_EFFECT_VALUES = {
    "OTEL_SDK_DISABLED": "false",
    "OTEL_METRICS_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_PROPAGATORS": "tracecontext",
}


def provider_from_environment(default_service_name: str) -> "TracerProvider | None":
    """The provider that the variables describe. If tracing is off, returns None without importing the SDK."""
    if _value("OTEL_SDK_DISABLED") == "true":
        return None
    if _value("OTEL_SDK_DISABLED") not in ("", "false"):
        _warn_unused(["OTEL_SDK_DISABLED"], "Set it to true or false.")

    variables = [name for name in os.environ if name.startswith("OTEL_")]
    given = [name for name in variables if _value(name) not in ("", _NO_EFFECT_VALUES.get(name))]
    _warn_unused(
        [name for name in given if not _USED.fullmatch(name)],
        "shiponce exports only traces, with W3C trace context. For metrics, set SHIPONCE_METRICS_ADDRESS.",
    )
    if _value("OTEL_TRACES_EXPORTER") == "none":
        return None
    if not any(map(_value, _SWITCHES)):
        advice = "Tracing is off. To turn it on, set OTEL_EXPORTER_OTLP_ENDPOINT."
        _warn_unused([name for name in given if _USED.fullmatch(name)], advice)
        return None

    _unset_spelled_out_defaults()
    try:
        return _create_provider(default_service_name)
    except Exception as error:  # The SDK's errors for a wrong value share no base class.
        raise SetupError(f"Cannot set up tracing: {error}. Check {', '.join(sorted(given))}.") from error


def _unset_spelled_out_defaults() -> None:
    """The specification allows an empty variable, and "none" for compression. The SDK's gRPC exporter rejects both."""
    defaults = [name for name in os.environ if name.startswith("OTEL_") and not _value(name)]
    if _value(_otlp_variable("COMPRESSION")) == "none":
        defaults += ["OTEL_EXPORTER_OTLP_COMPRESSION", "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"]
    for name in defaults:
        os.environ.pop(name, None)


def _create_provider(default_service_name: str) -> "TracerProvider":
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    # The SDK gives this name when neither OTEL_SERVICE_NAME nor OTEL_RESOURCE_ATTRIBUTES has one.
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: default_service_name}))
    provider = TracerProvider(resource=resource)

    installed = entry_points(group="opentelemetry_traces_exporter")
    for asked in (_value("OTEL_TRACES_EXPORTER") or "otlp").split(","):
        name = _otlp_exporter_name() if asked.strip() == "otlp" else asked.strip()
        if name in installed.names:
            provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
        else:
            advice = f"No exporter named {name!r} is installed. Use otlp, console or none, or install its package."
            _warn_unused(["OTEL_TRACES_EXPORTER"], advice)
    return provider


def _otlp_exporter_name() -> str:
    variable = _otlp_variable("PROTOCOL")
    protocol = _value(variable) or "grpc"
    if protocol not in _OTLP_EXPORTERS:
        # A collector takes http/json and http/protobuf on the same port, and the SDK can send only the second.
        protocol = "http/protobuf" if protocol.startswith("http") else "grpc"
        _warn_unused([variable], f"Set it to grpc or http/protobuf. Traces are sent with {protocol}.")
    _warn_where_the_sdk_differs(protocol)
    return _OTLP_EXPORTERS[protocol]


def _warn_where_the_sdk_differs(protocol: str) -> None:
    """In these two cases the Python SDK departs from the specification, and does not say so."""
    timeout = _otlp_variable("TIMEOUT")
    if _value(timeout).isdecimal() and int(_value(timeout)) >= 1000:
        log.warning("the OpenTelemetry SDK for Python reads this as seconds, not milliseconds", variables=[timeout])
    for prefix in ("OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_TRACES_"):
        if protocol == "grpc" and _value(f"{prefix}CLIENT_KEY") and not _value(f"{prefix}CERTIFICATE"):
            advice = f"Over gRPC, the SDK sends a client certificate only if {prefix}CERTIFICATE is set too."
            _warn_unused([f"{prefix}CLIENT_KEY", f"{prefix}CLIENT_CERTIFICATE"], advice)


def _otlp_variable(option: str) -> str:
    """The variable for traces alone, if it is set, and otherwise the one for all signals."""
    for_traces = f"OTEL_EXPORTER_OTLP_TRACES_{option}"
    return for_traces if _value(for_traces) else f"OTEL_EXPORTER_OTLP_{option}"


def _value(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _warn_unused(variables: list[str], advice: str) -> None:
    """Logs names and no values, since a header may hold a secret."""
    if variables:
        log.warning("OpenTelemetry settings are not used", variables=sorted(variables), advice=advice)
