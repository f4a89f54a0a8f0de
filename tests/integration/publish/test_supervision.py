"""An unexpected error in a replica's background task is logged, shown in its health, and recovered from."""

from grpc_health.v1 import health_pb2, health_pb2_grpc
from structlog.testing import capture_logs

from shiponce import background
from shiponce.publish import server
from tests.support.waiting import eventually


async def is_serving(replica, name):
    response = await health_pb2_grpc.HealthStub(replica.channel).Check(health_pb2.HealthCheckRequest(service=name))
    return response.status == response.SERVING


async def test_a_task_that_keeps_failing_shows_in_health_and_recovers(cluster, monkeypatch):
    monkeypatch.setattr(background, "RESTART_SECONDS", 0.02)
    monkeypatch.setattr(server, "HEALTH_SECONDS", 0.02)
    replica = await cluster.replica(log_retention_seconds=0.1)
    assert await is_serving(replica, "")

    async def process_is_unhealthy():
        return not await is_serving(replica, "")

    with capture_logs() as logs:
        await cluster.sql("ALTER TABLE sources RENAME delete_time TO renamed")
        await eventually(process_is_unhealthy)
    assert {entry["task"] for entry in logs if entry["log_level"] == "error"} == {"retention"}
    assert await is_serving(replica, "shiponce.v1.PublishService")

    await cluster.sql("ALTER TABLE sources RENAME renamed TO delete_time")
    monkeypatch.setattr(background, "FAILURE_WINDOW_SECONDS", 0)
    await eventually(lambda: is_serving(replica, ""))
    await replica.publish()
    await eventually(lambda: cluster.sql("SELECT FROM deployments WHERE log_expire_time IS NOT NULL"))
