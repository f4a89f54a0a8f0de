"""Metrics, alert rules and traces, from real processes."""

import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.paths import REPOSITORY
from tests.support.ports import free_address
from tests.support.programs import execute_sql
from tests.support.waiting import until

ALERTS = REPOSITORY / "deploy/alerts.yaml"


@pytest.fixture
def slow_site(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "shiponce.toml").write_text('build = "sleep 600"\noutput = "."\n')
    return site


@pytest.fixture
def site(tmp_path):
    (site := tmp_path / "plain").mkdir()
    (site / "index.html").write_text("hello")
    return site


@pytest.fixture
def stack(make_stack):
    return make_stack(replicas=1, heartbeat_seconds=1)


@pytest.fixture
def measured(stack):
    """A second replica, which serves metrics."""
    replica = stack.add("publish", metrics_address=free_address())
    replica.start()
    return replica


@pytest.fixture
def metrics(measured):
    def metrics():
        text = httpx2.get(f"http://{measured.environment['SHIPONCE_METRICS_ADDRESS']}/metrics", trust_env=False).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {(sample.name.removeprefix("shiponce_"), *sample.labels.values()): sample.value for sample in samples}

    return metrics


def test_metrics_count_what_happened(stack, measured, metrics, site, slow_site):
    with stack.client(stack.replicas[0]) as other, stack.client(measured) as client:
        assert client.follow(client.publish("shop", site, slug="shop")).succeeded
        slow = other.publish("shop", slow_site)
        assert not client.publish("shop", site).started
        stack.replicas[0].stop()
        until(lambda: metrics()["running_deployments",] == 1)
        watching = client.watch(slow.deployment_id)
        next(watching)
        assert metrics()["watchers",] == 1
        client.cancel(slow.deployment_id)
        watching.close()
    seen = metrics()
    assert seen["publishes_total", "accepted"] == seen["publishes_total", "in_progress"] == 1
    assert seen["deployments_ended_total", "", "SUCCEEDED"] == seen["deployments_ended_total", "", "CANCELLED"] == 1
    assert (seen["takeovers_total", "handed_over"], seen["takeovers_total", "expired"]) == (1, 0)
    assert seen["stage_seconds_count", "BUILDING"] == seen["stage_seconds_count", "RELEASING"] == 1
    assert seen["stale_fences_total",] == 0 < seen["heartbeat_age_seconds",] < seen["claim_ttl_seconds",]
    # No webhook is sent here, and the disk is the orchestrator's.
    alerted = set(re.findall(r"shiponce_(\w+)", ALERTS.read_text())) - {"webhook_attempts_total", "disk_free"}
    assert alerted <= {name for name, *_ in seen}


def test_metrics_count_an_expired_claim_and_a_stale_fence(stack, measured, metrics, site, slow_site):
    with stack.client(stack.replicas[0]) as other, stack.client(measured) as client:
        slow = other.publish("shop", slow_site, slug="shop")
        stack.replicas[0].kill()
        # The database may yet run a write that the killed replica sent. The new fence keeps it from renewing the claim.
        expire = "UPDATE shiponce.apps SET heartbeat_time = now() - interval '1 hour', fence = fence + 1"
        execute_sql(stack.database_url, expire)
        until(lambda: metrics()["takeovers_total", "expired"] == 1)
        client.cancel(slow.deployment_id)
        assert client.follow(client.publish("shop", site, slug="shop")).succeeded

        execute_sql(stack.database_url, "UPDATE shiponce.apps SET fence = 0")  # As a restore would leave it.
        assert not client.follow(client.publish("shop", site)).succeeded
    until(lambda: metrics()["deployments_ended_total", "PLATFORM", "FAILED"] == 1)
    assert metrics()["stale_fences_total",] == 1


def test_one_trace_follows_a_publish_through_both_services(make_stack, site, monkeypatch):
    spans, address = {}, free_address()

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            for resource in request.resource_spans:
                service = next(a.value.string_value for a in resource.resource.attributes if a.key == "service.name")
                spans.update({(service, span.name.split("/")[-1]): span for span in resource.scope_spans[0].spans})
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    collector.add_insecure_port(address)
    collector.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{address}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    try:
        with make_stack().client() as client:
            assert client.follow(client.publish("shop", site, slug="shop")).succeeded
        wanted = [("shiponce-publish", name) for name in ("Publish", "deployment")]
        wanted += [("shiponce-orchestrator", name) for name in ("Build", "Release")]
        until(lambda: spans.keys() >= set(wanted))
    finally:
        collector.stop(0)
    call, deployment, build, release = (spans[key] for key in wanted)
    assert deployment.parent_span_id == call.span_id
    assert build.parent_span_id == release.parent_span_id == deployment.span_id
    assert len({span.trace_id for span in (call, deployment, build, release)}) == 1
