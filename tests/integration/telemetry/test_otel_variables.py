"""The standard OTEL_* variables, against real OTLP receivers on loopback."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from structlog.testing import capture_logs

from shiponce import telemetry
from shiponce.problems import SetupError
from shiponce.settings import Settings
from tests.support.ports import free_address, free_port


@dataclass
class Export:
    """One request that a receiver got. `route` is "grpc", or the path of an HTTP request."""

    route: str
    headers: dict
    request: trace_service_pb2.ExportTraceServiceRequest

    @property
    def resource(self):
        return {each.key: each.value.string_value for each in self.request.resource_spans[0].resource.attributes}


@pytest.fixture
def received():
    return []


@pytest.fixture
def grpc_url(received):
    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.append(Export("grpc", dict(context.invocation_metadata()), request))
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
    server.add_insecure_port(address := free_address())
    server.start()
    yield f"http://{address}"
    server.stop(0).wait()


@pytest.fixture
def http_url(received):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = {name.lower(): value for name, value in self.headers.items()}
            received.append(Export(self.path, headers, trace_service_pb2.ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", free_port()), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def trace(monkeypatch):
    """Records one span under OTEL_<NAME> variables. Returns the names of the variables that the log warns of."""
    monkeypatch.setattr(telemetry, "_tracer", None)
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def trace(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name.upper()}", value)
        with capture_logs() as logged, telemetry.exported("publish", Settings()), telemetry.span("work", None, {}):
            pass
        return {name for entry in logged for name in entry["variables"]}

    return trace


def test_an_endpoint_alone_exports_over_grpc_under_the_name_of_the_service(trace, grpc_url, received):
    assert not trace(exporter_otlp_endpoint=grpc_url, exporter_otlp_headers="api-key=a%20b")
    (export,) = received
    assert export.request.resource_spans[0].scope_spans[0].spans[0].name == "work"
    assert (export.resource["service.name"], export.headers["api-key"]) == ("shiponce-publish", "a b")


def test_the_http_protocol(trace, http_url, received):
    assert not trace(
        exporter_otlp_endpoint=http_url, exporter_otlp_protocol="http/protobuf", exporter_otlp_headers="api-key=k"
    )
    assert [(export.route, export.headers["api-key"]) for export in received] == [("/v1/traces", "k")]


def test_a_variable_for_traces_wins_over_the_one_for_all_signals(trace, grpc_url, http_url, received):
    assert not trace(
        exporter_otlp_endpoint=grpc_url,
        exporter_otlp_protocol="grpc",
        exporter_otlp_headers="api-key=all",
        exporter_otlp_traces_endpoint=f"{http_url}/own/path",
        exporter_otlp_traces_protocol="http/protobuf",
        exporter_otlp_traces_headers="api-key=traces",
    )
    assert [(export.route, export.headers["api-key"]) for export in received] == [("/own/path", "traces")]


@pytest.mark.parametrize(("service_name", "expected"), [("", "from-attributes"), ("own", "own")])
def test_the_service_name_and_resource_attributes(trace, grpc_url, received, service_name, expected):
    attributes = "service.name=from-attributes,team=platform"
    assert not trace(exporter_otlp_endpoint=grpc_url, service_name=service_name, resource_attributes=attributes)
    assert (received[0].resource["service.name"], received[0].resource["team"]) == (expected, "platform")


@pytest.mark.parametrize(("ratio", "exports"), [("0", 0), ("1", 1)])
def test_the_sampler(trace, grpc_url, received, ratio, exports):
    assert not trace(exporter_otlp_endpoint=grpc_url, traces_sampler="traceidratio", traces_sampler_arg=ratio)
    assert len(received) == exports


@pytest.mark.parametrize(
    "defaults",
    [
        {"exporter_otlp_compression": "", "exporter_otlp_protocol": "", "traces_exporter": ""},
        {"exporter_otlp_compression": "none", "sdk_disabled": "false", "traces_exporter": "otlp"},
        {"metrics_exporter": "none", "logs_exporter": "none", "propagators": "tracecontext"},
    ],
)
def test_a_default_may_be_spelled_out(trace, grpc_url, received, defaults):
    assert not trace(exporter_otlp_endpoint=grpc_url, **defaults)
    assert len(received) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("metrics_exporter", "otlp"),
        ("propagators", "b3"),
        ("config_file", "otel.yaml"),
        ("sdk_disabled", "1"),
        ("traces_exporter", "otlp,zipkin"),
        ("exporter_otlp_protocol", "thrift"),
        ("exporter_otlp_timeout", "10000"),
        ("exporter_otlp_client_key", "client.key"),
        ("servce_name", "mistyped"),
    ],
)
def test_what_cannot_be_honoured_is_named_and_traces_are_still_sent(trace, grpc_url, received, name, value):
    assert f"OTEL_{name.upper()}" in trace(exporter_otlp_endpoint=grpc_url, **{name: value})
    assert len(received) == 1


def test_json_is_named_and_sent_as_protobuf(trace, http_url, received):
    assert trace(exporter_otlp_endpoint=http_url, exporter_otlp_protocol="http/json") == {"OTEL_EXPORTER_OTLP_PROTOCOL"}
    assert [export.headers["content-type"] for export in received] == ["application/x-protobuf"]


def test_a_variable_without_an_endpoint_is_named(trace):
    assert trace(service_name="own") == {"OTEL_SERVICE_NAME"}
    assert not telemetry.tracing()


def test_a_value_that_the_sdk_rejects_is_refused_by_name(trace, grpc_url):
    with pytest.raises(SetupError, match="OTEL_EXPORTER_OTLP_COMPRESSION"):
        trace(exporter_otlp_endpoint=grpc_url, exporter_otlp_compression="brotli")


ONE_SPAN = """
import sys
from shiponce import telemetry
from shiponce.settings import Settings
with telemetry.exported("publish", Settings()), telemetry.span("work", None, {}):
    print(telemetry.tracing(), "opentelemetry.sdk.trace" in sys.modules)
"""


def run_one_span(**variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    return subprocess.check_output([sys.executable, "-c", ONE_SPAN], env=environment | variables, text=True)


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_tracing_that_is_turned_off_does_not_load_the_sdk(grpc_url, received, off):
    assert run_one_span(OTEL_EXPORTER_OTLP_ENDPOINT=grpc_url, **off) == "False False\n"
    assert not received


def test_the_console_exporter_needs_no_endpoint():
    output = run_one_span(OTEL_TRACES_EXPORTER="console")
    assert "True True" in output and '"name": "work"' in output
