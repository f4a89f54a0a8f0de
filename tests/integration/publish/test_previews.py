"""Previews, and promoting them."""

import asyncio

import asyncpg
import grpc
import pytest

from shiponce.rpc.errors import detail_of
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_PLATFORM,
    OPERATION_PREVIEW,
    OPERATION_PROMOTE,
    OPERATION_PUBLISH,
    Failure,
    Variable,
)
from shiponce.v1.errors_pb2 import AppFrozen, PublishInProgress, TenantLimitReached
from tests.support.cluster import let_pass, refusal, state
from tests.support.waiting import eventually

QUEUE, REPLACE = {"on_conflict": "CONFLICT_POLICY_QUEUE"}, {"on_conflict": "CONFLICT_POLICY_REPLACE"}


async def served_preview(caller, *arguments, **fields):
    return await caller.ended((await caller.preview(*arguments, **fields)).id)


async def listed(caller):
    return [preview.deployment.id for preview in (await caller.ListPreviews(project_id="shop")).previews]


async def test_a_preview_leaves_the_live_app_alone_until_it_is_promoted(replica, orchestrator):
    live = await replica.deploy(labels={"plan": "pro"})
    before = await replica.app()
    preview = await served_preview(replica, keep_labels=True)
    assert (state(preview), preview.url) == ("SUCCEEDED", f"http://{preview.route}.localhost")
    assert not preview.retained
    after = await replica.app()
    before.last_sequence = after.last_sequence
    assert after == before
    assert list(orchestrator.releases) == [live.id]
    assert "Promote" in await refusal(
        replica.RollbackApp(project_id="shop", deployment_id=preview.id), "FAILED_PRECONDITION"
    )

    await served_preview(replica, source="a later one")
    promoted = await replica.run("PromotePreview", preview_id=preview.id)
    request = orchestrator.releases[promoted.id].request
    assert (request.artifact, request.slug, request.operation) == (f"artifact-{preview.id}", "shop", OPERATION_PROMOTE)
    assert promoted.id not in orchestrator.builds
    assert (promoted.url, promoted.labels, promoted.retained) == (live.url, {"plan": "pro"}, True)
    assert (await replica.app()).live_deployment_id == promoted.id
    newest, first = (await replica.ListPreviews(project_id="shop")).previews
    assert [(each.promoted, each.published_since) for each in (newest, first)] == [(False, True), (True, False)]

    assert (await replica.run("RollbackApp")).restored_deployment_id == live.id
    events = (await replica.WatchApp(project_id="shop").read()).events
    assert [event.operation for event in events[2:4]] == [OPERATION_PUBLISH, OPERATION_PREVIEW]


async def test_a_preview_can_come_before_the_first_publish(replica):
    preview = await served_preview(replica)
    app = await replica.app()
    assert (app.slug, app.url, app.live_deployment_id) == ("shop", "", "")
    assert "does not rename" in await refusal(replica.preview(slug="other"), "INVALID_ARGUMENT")
    assert (await replica.run("PromotePreview", preview_id=preview.id)).url == "http://shop.localhost"
    for call in (
        replica.publish("other", slug=preview.route),
        replica.RenameApp(project_id="shop", slug=preview.route),
    ):
        assert "reserved for previews" in await refusal(call, "INVALID_ARGUMENT")


async def test_racing_previews_share_one_build_and_a_publish_does_not(cluster, orchestrator):
    first, second = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    results = await asyncio.gather(*(one.preview(slug="shop") for one in (first, second) * 4), return_exceptions=True)
    (winner,) = [result for result in results if not isinstance(result, grpc.aio.AioRpcError)]
    losers = [detail_of(result, PublishInProgress) for result in results if result is not winner]
    assert losers == [PublishInProgress(deployment_id=winner.id, same_inputs=True)] * 7
    for _ in range(2):
        assert (await second.preview(slug="shop", request_id="again", **QUEUE)).id == winner.id
    assert not (await refusal(first.publish(source="v2"), "ABORTED", PublishInProgress)).same_inputs
    orchestrator.let_go()
    await first.ended(winner.id)
    assert list(orchestrator.builds) == [winner.id]


async def test_a_preview_key_ends_nothing_but_previews(cluster, replica, orchestrator):
    old_preview = await served_preview(replica, source="old")
    agent = await replica.with_key("PREVIEW", project_id="shop")
    orchestrator.hold_builds = True
    running = await replica.publish(labels={"by": "button"})
    await refusal(agent.CancelDeployment(deployment_id=running.id), "PERMISSION_DENIED")
    await cluster.silence()
    await refusal(agent.preview(), "ABORTED")
    await refusal(agent.RemovePreview(project_id="shop", preview_id=old_preview.id), "ABORTED")
    await cluster.sql("UPDATE apps SET heartbeat_time = now()")

    await refusal(agent.preview(labels={"by": "agent"}), "PERMISSION_DENIED")
    waiting = await replica.preview(labels={"by": "another"}, **REPLACE)
    assert (state(waiting), state(await replica.get(running.id))) == ("QUEUED", "BUILDING")
    # A preview that waits does not make the same publish build twice, and its labels are not the app's.
    source = running.source
    assert (await replica.PublishKeepingLabels(project_id="shop", source=source, **QUEUE)).deployment.id == running.id
    newer = await agent.preview(source="v3", **REPLACE)
    assert (await replica.get(waiting.id)).replaced_by == newer.id
    assert (state(await replica.get(running.id)), newer.labels) == ("BUILDING", {"by": "button"})
    assert state((await agent.CancelDeployment(deployment_id=newer.id)).deployment) == "CANCELLED"

    queued_publish = await replica.publish(source="v4", **QUEUE)
    await refusal(agent.preview(**REPLACE), "ABORTED")
    orchestrator.let_go()
    assert [state(await replica.ended(each.id)) for each in (running, queued_publish)] == ["SUCCEEDED"] * 2


async def test_a_preview_gets_only_its_variables_and_a_promote_gets_all(replica, orchestrator):
    variables = [
        Variable(name="COLOUR", value="red", unmasked=True),
        Variable(name="LIVE_KEY", value="live secret"),
        Variable(name="TEST_KEY", value="test secret", for_previews=True),
    ]
    updated = await replica.UpdateVariables(project_id="shop", set=variables)
    assert [each.for_previews for each in updated.variables] == [False, False, True]
    preview = await served_preview(replica)
    for work in (orchestrator.builds[preview.id], orchestrator.previews[preview.id]):
        assert [each.name for each in work.request.variables] == ["COLOUR", "TEST_KEY"]

    await replica.UpdateVariables(project_id="shop", set=[Variable(name="COLOUR", value="blue", unmasked=True)])
    await replica.deploy()
    response = await replica.PromotePreview(project_id="shop", preview_id=preview.id)
    assert (response.changed_variables, response.published_since) == (["COLOUR", "LIVE_KEY"], True)
    release = (await replica.ended(response.deployment.id)).id
    assert [each.value for each in orchestrator.releases[release].request.variables] == [
        "blue",
        "live secret",
        "test secret",
    ]


async def test_previews_go_by_count_by_age_and_on_request(cluster, orchestrator):
    replica = await cluster.replica(max_previews=3)
    previews = [await served_preview(replica, source=f"v{number}") for number in range(4)]
    assert orchestrator.previews[previews[3].id].request.kept_previews == [previews[2].route, previews[1].route]
    assert await listed(replica) == [each.id for each in previews[:0:-1]]
    await refusal(replica.PromotePreview(project_id="shop", preview_id=previews[0].id), "NOT_FOUND")

    orchestrator.hold_releases = True
    failed = await replica.preview(source="broken")
    (await eventually(lambda: orchestrator.previews.get(failed.id))).fail()
    await replica.ended(failed.id)
    orchestrator.let_go()
    assert len(await listed(replica)) == 3

    removal = await replica.run("RemovePreview", preview_id=previews[2].id)
    assert set(orchestrator.changes[removal.id].request.kept_previews) == {previews[1].route, previews[3].route}

    await cluster.sql("UPDATE routes SET create_time = now() - interval '8 days' WHERE name = $1", previews[1].route)
    await replica.parts.preview_expiry.sweep()
    expiry = (await replica.ListDeployments(project_id="shop")).deployments[0]
    assert (state(await replica.ended(expiry.id)), expiry.requested_by) == ("SUCCEEDED", "expiry")
    for _ in range(2):
        await let_pass(cluster, replica, days=100)
    assert await listed(replica) == [previews[3].id]


@pytest.mark.parametrize("method", ["SuspendApp", "DeleteApp", "PurgeApp"])
async def test_previews_go_when_the_app_is_taken_offline(cluster, replica, method):
    await served_preview(replica)
    await served_preview(replica, "other")
    assert state(await replica.run(method)) == "SUCCEEDED"
    assert [row["project_id"] for row in await cluster.sql("SELECT project_id FROM routes")] == ["other"]


async def test_freezes_and_limits_hold_for_previews(replica):
    await replica.SetLimits(set={"publishes_per_hour": 1})
    preview = await served_preview(replica)
    await refusal(replica.preview(source="v3"), "RESOURCE_EXHAUSTED", TenantLimitReached)
    await replica.FreezeApp(project_id="shop")
    for call in (replica.preview(), replica.PromotePreview(project_id="shop", preview_id=preview.id)):
        await refusal(call, "FAILED_PRECONDITION", AppFrozen)


async def test_another_apps_preview_cannot_be_promoted(replica):
    await replica.deploy()
    foreign = await served_preview(replica, "other")
    for method in (replica.PromotePreview, replica.RemovePreview):
        await refusal(method(project_id="shop", preview_id=foreign.id), "NOT_FOUND")
        await refusal(method(project_id="shop"), "INVALID_ARGUMENT")


async def test_the_database_refuses_a_rollback_to_a_preview(cluster, replica):
    """A released replica does not know what a preview is, and would try this."""
    preview = await served_preview(replica)
    with pytest.raises(asyncpg.CheckViolationError, match="promoted"):
        await cluster.sql(
            "INSERT INTO deployments (id, project_id, number, operation, slug, keeps_slug, labels, inputs,"
            " requested_by, state, restored_deployment_id)"
            " VALUES ('dep-1', 'shop', 99, 'ROLLBACK', 'shop', true, '{}', '', '', 'RELEASING', $1)",
            preview.id,
        )


async def test_a_back_end_without_previews_never_gets_one(replica, orchestrator):
    await orchestrator.stop()
    admitted = await replica.preview()  # Publish cannot ask what the back end can do.
    orchestrator.has_admin_service = False
    await orchestrator.start()
    assert state(await replica.ended(admitted.id)) == "FAILED"
    assert "SHIPONCE_PREVIEW_COMMAND" in await refusal(replica.preview(), "FAILED_PRECONDITION")
    assert not orchestrator.builds
    assert not orchestrator.releases


async def test_a_cut_off_release_step_is_reported_and_not_run_again_unasked(cluster, replica, orchestrator):
    orchestrator.hold_releases = True
    deployment = await replica.publish()
    waiting = await replica.publish(source="v2", **QUEUE)
    watching = asyncio.create_task(replica.events(deployment.id))
    failure = Failure(kind=FAILURE_KIND_PLATFORM, message="cut off", release_step_cut_off=True)
    (await cluster.release_of(deployment)).finish(failure=failure)
    assert (await watching)[-1].state_change.failure == failure
    other = await cluster.replica()
    assert (await other.events(deployment.id))[-1].state_change.failure == failure
    assert (await other.get(deployment.id)).failure == failure

    assert (await other.ended(waiting.id)).failure.release_step_cut_off
    assert waiting.id not in orchestrator.builds
    # These two are asked for afterwards, so they run.
    orchestrator.hold_builds = True
    asked, behind = await replica.publish(source="v3"), await replica.publish(source="v4", **QUEUE)
    await replica.CancelDeployment(deployment_id=asked.id)
    orchestrator.let_go()
    assert state(await replica.ended(behind.id)) == "SUCCEEDED"


async def test_a_publish_that_a_preview_waited_for_counts_as_published_since(replica, orchestrator):
    orchestrator.hold_builds = True
    await replica.publish()
    preview = await replica.preview(**QUEUE)
    orchestrator.let_go()
    await replica.ended(preview.id)
    assert (await replica.PromotePreview(project_id="shop", preview_id=preview.id)).published_since


async def test_each_sweep_removes_one_of_an_apps_expired_previews(cluster, replica):
    for source in ("v1", "v2"):
        await served_preview(replica, source=source)
    await cluster.sql("UPDATE routes SET create_time = create_time - interval '8 days'")
    for left in (1, 0):
        await replica.parts.preview_expiry.sweep()
        await replica.ended((await replica.ListDeployments(project_id="shop")).deployments[0].id)
        assert len(await listed(replica)) == left
