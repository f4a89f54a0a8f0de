"""The work of an ended deployment is stopped, whatever happens to the Stop calls of others."""

import asyncio
from collections import Counter

import grpc
import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from shiponce.publish.deploy import stops
from shiponce.rpc.errors import Refusal
from tests.support.counting_orchestrator import CountingOrchestrator
from tests.support.waiting import eventually

OWE_STOPS = """
    WITH names AS (SELECT $1 || '-' || n AS name FROM generate_series(1, $2) n),
    apps AS (INSERT INTO apps (project_id, fence) SELECT name, 2 FROM names)
    INSERT INTO deployments (id, project_id, number, operation, slug, keeps_slug, labels, inputs, requested_by, state,
        end_time, stop_fence)
    SELECT name, name, 1, 'PUBLISH', name, false, '{}', '', '', 'CANCELLED', now(), 2 FROM names
"""


class Trouble:
    """Refuses the first Stop of each app named `bad-…`, and lets the later ones hang until `is_over` is set."""

    def __init__(self):
        self.calls = Counter()
        self.hanging = 0
        self.is_over = asyncio.Event()

    async def meet(self, request):
        self.calls[request.deployment_id] += 1
        if not request.claim.project_id.startswith("bad-"):
            return
        if self.calls[request.deployment_id] == 1:
            raise Refusal(grpc.StatusCode.UNIMPLEMENTED, "no such call")
        self.hanging += 1
        try:
            await self.is_over.wait()
        finally:
            self.hanging -= 1


@pytest.fixture
def trouble(monkeypatch):
    """Ask for it before `cluster`, whose orchestrator registers its handlers when it starts."""
    trouble, stop = Trouble(), CountingOrchestrator.Stop

    async def troubled_stop(self, request, context):
        await trouble.meet(request)
        return await stop(self, request, context)

    monkeypatch.setattr(CountingOrchestrator, "Stop", troubled_stop)
    monkeypatch.setattr(stops, "FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(stops, "MAX_FIRST_TRIES", 3)
    monkeypatch.setattr(stops, "MAX_RETRIES", 2)
    monkeypatch.setattr("shiponce.publish.deploy.orchestrator.CALL_SECONDS", 600)
    return trouble


async def owe_stops(cluster, replica, prefix, count):
    await cluster.sql(OWE_STOPS, prefix, count)
    replica.parts.stops.run_soon()


async def until_owed(cluster, count):
    await eventually(lambda: cluster.sql("SELECT FROM deployments HAVING count(stop_fence) = $1", count))


async def test_stops_that_fail_are_logged_and_starve_no_other(trouble, cluster, replica, orchestrator):
    failed_before = REGISTRY.get_sample_value("shiponce_failed_stops_total")
    with capture_logs() as logs:
        await owe_stops(cluster, replica, "bad", 20)
        await eventually(lambda: len(trouble.calls) == 20 and trouble.hanging == stops.MAX_RETRIES)
        await owe_stops(cluster, replica, "good", 5)
        await until_owed(cluster, 20)
    assert sorted(orchestrator.stopped) == [f"good-{n}" for n in range(1, 6)]
    assert trouble.hanging == stops.MAX_RETRIES
    assert REGISTRY.get_sample_value("shiponce_failed_stops_total") == failed_before + 20
    causes = {entry["deployment_id"]: entry["cause"] for entry in logs if entry["event"].startswith("stop failed")}
    assert causes == {f"bad-{n}": "the orchestrator answered UNIMPLEMENTED: no such call" for n in range(1, 21)}

    trouble.is_over.set()
    await until_owed(cluster, 0)
    assert len(orchestrator.stopped) == 25


async def test_a_stop_that_another_replica_had_confirmed_is_given_up(trouble, cluster, replica):
    await owe_stops(cluster, replica, "bad", 1)
    await eventually(lambda: trouble.hanging)
    await cluster.sql("UPDATE deployments SET stop_fence = NULL")
    replica.parts.stops.run_soon()
    await eventually(lambda: not trouble.hanging)


async def test_an_unexpected_error_in_one_stop_is_reported_and_ends_no_other(trouble, cluster, replica):
    await cluster.sql("ALTER TABLE deployments ADD CONSTRAINT broken CHECK (id <> 'good-1' OR stop_fence IS NOT NULL)")
    with capture_logs() as logs:
        await owe_stops(cluster, replica, "good", 3)
        assert await eventually(replica.parts.tasks.failing) == ["stops"]
        await until_owed(cluster, 1)
        await cluster.sql("ALTER TABLE deployments DROP CONSTRAINT broken")
        await until_owed(cluster, 0)
    assert trouble.calls["good-2"] == trouble.calls["good-3"] == 1
    assert {entry["deployment_id"] for entry in logs if entry["log_level"] == "error"} == {"good-1"}
