"""What Publish does once the orchestrator reports that a release is lost."""

import pytest

from shiponce.client import Action, next_action
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Failure
from tests.support.cluster import refusal


async def failed(cluster, replica, orchestrator, call, release_lost=True):
    orchestrator.hold_releases = True
    deployment = (await call).deployment
    failure = Failure(kind=FAILURE_KIND_PLATFORM, message="gone", release_lost=release_lost)
    (await cluster.release_of(deployment)).finish(failure=failure)
    ended = await replica.ended(deployment.id)
    orchestrator.hold_releases = False
    return ended


async def retained_sources(replica, project_id="shop"):
    history = (await replica.ListDeployments(project_id=project_id)).deployments
    return [deployment.source.reference for deployment in history if deployment.retained]


@pytest.mark.parametrize("release_lost", [True, False])
async def test_only_a_lost_release_stops_being_offered(cluster, replica, orchestrator, release_lost):
    await replica.deploy(source="v1")
    await replica.deploy(source="v2")
    await replica.ended((await replica.RenameApp(project_id="shop", slug="store")).deployment.id)
    await replica.deploy(source="v3", slug="store")

    rollback = await failed(cluster, replica, orchestrator, replica.RollbackApp(project_id="shop"), release_lost)

    last_event = (await replica.events(rollback.id))[-1]
    assert rollback.failure.release_lost == last_event.state_change.failure.release_lost == release_lost
    assert (next_action(rollback).action == Action.RETRY) != release_lost
    assert await retained_sources(replica) == (["v3", "v1"] if release_lost else ["v3", "v2", "v2", "v1"])


async def test_a_lost_release_is_refused_at_once_even_after_later_releases(cluster, replica, orchestrator):
    lost = await replica.deploy(source="v1")
    await replica.deploy(source="v2")
    await failed(cluster, replica, orchestrator, replica.RollbackApp(project_id="shop"))
    assert "publish its source" in await refusal(replica.RollbackApp(project_id="shop"), "FAILED_PRECONDITION")
    await replica.deploy(source="v3")
    await refusal(replica.RollbackApp(project_id="shop", deployment_id=lost.id), "FAILED_PRECONDITION")


async def test_an_app_whose_live_release_is_lost_is_renamed_by_publishing(cluster, replica, orchestrator):
    await replica.deploy(source="v1")
    await failed(cluster, replica, orchestrator, replica.RenameApp(project_id="shop", slug="store"))
    assert "lost" in await refusal(replica.RenameApp(project_id="shop", slug="store"), "FAILED_PRECONDITION")
    assert (await replica.deploy(source="v1", slug="store")).url
