"""Suspending, resuming and purging an app."""

import asyncio
import time

import asyncpg
import jwt
import pytest

from shiponce import keys
from shiponce.publish.claims import restrictions
from shiponce.publish.store import writes
from shiponce.publish.store.statements import as_arrays
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY, Variable
from shiponce.v1.errors_pb2 import AppSuspended, PublishInProgress
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually

QUEUE, REPLACE = "CONFLICT_POLICY_QUEUE", "CONFLICT_POLICY_REPLACE"
SECRET = [Variable(name="KEY", value="hunter2")]


@pytest.mark.parametrize("refused_by", ["the replica", "the database"])
async def test_a_suspended_app_refuses_changes_and_resumes_without_a_build(
    replica, orchestrator, monkeypatch, refused_by
):
    if refused_by == "the database":
        monkeypatch.setattr(restrictions, "check", lambda *_: None)
    await replica.UpdateVariables(project_id="shop", set=SECRET)
    await replica.deploy()
    live = await replica.deploy(source="v2", labels={"region": "eu"})
    suspended = await replica.run("SuspendApp", reason="phishing")
    assert (state(suspended), suspended.url) == ("SUCCEEDED", "")
    assert orchestrator.suspensions[suspended.id].request.labels == {"region": "eu"}
    app = await replica.app()
    assert (app.suspension.reason, app.offline, app.live_deployment_id) == ("phishing", True, live.id)

    for change in (
        replica.publish(source="v3"),
        replica.RollbackApp(project_id="shop"),
        replica.ForceRollbackApp(project_id="shop"),
        replica.RenameApp(project_id="shop", slug="other"),
        replica.UpdateVariables(project_id="shop", unset=["KEY"]),
    ):
        assert (await refusal(change, "FAILED_PRECONDITION", AppSuspended)).reason == "phishing"
    await refusal(replica.publish("squatter", slug="shop"), "ALREADY_EXISTS")

    resumed = await replica.run("ResumeApp")
    release = orchestrator.releases[resumed.id].request
    assert (release.artifact, release.slug, list(release.variables)) == (f"artifact-{live.id}", "shop", SECRET)
    app = await replica.app()
    assert (app.HasField("suspension"), app.offline, app.url, len(orchestrator.builds)) == (False, False, live.url, 2)
    assert (await replica.run("RollbackApp")).source.reference == "v1"


async def test_a_suspend_ends_what_builds_and_waits(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    building, waiting = await replica.publish(), await replica.publish(source="v2", on_conflict=QUEUE)
    suspended = await replica.run("SuspendApp")
    for deployment in (building, waiting):
        ended = await replica.get(deployment.id)
        assert (state(ended), ended.replaced_by) == ("CANCELLED", suspended.id)
    await eventually(lambda: not orchestrator.builds or orchestrator.builds[building.id].attached == 0)

    resumed = await replica.run("ResumeApp")
    assert (state(resumed), resumed.url, (await replica.app()).live_deployment_id) == ("SUCCEEDED", "", "")
    orchestrator.let_go()
    assert state(await replica.deploy()) == "SUCCEEDED"
    await refusal(replica.ResumeApp(project_id="shop"), "FAILED_PRECONDITION")


async def test_a_suspend_behind_a_delete_keeps_neither_the_slug_nor_the_labels(replica, orchestrator):
    await replica.deploy(labels={"region": "eu"})
    orchestrator.hold_releases = True
    await replica.DeleteApp(project_id="shop")
    suspend = (await replica.SuspendApp(project_id="shop")).deployment
    orchestrator.let_go()
    assert state(await replica.ended(suspend.id)) == "SUCCEEDED"
    assert not orchestrator.suspensions[suspend.id].request.slug
    await replica.run("ResumeApp")
    assert not (await replica.run("PublishKeepingLabels", source={"reference": "v2"})).labels


async def test_a_registered_app_keeps_its_url_through_a_suspension(replica):
    await replica.RegisterApp(project_id="shop", slug="shop", url="https://shop.example")
    await replica.run("SuspendApp")
    await replica.run("ResumeApp")
    app = await replica.app()
    assert (app.url, app.offline, app.HasField("suspension")) == ("https://shop.example", True, False)


async def test_a_suspend_waits_for_a_release_and_nothing_displaces_it(cluster, replica, orchestrator):
    await replica.deploy()
    await replica.deploy(source="v2")
    orchestrator.hold_releases = True
    releasing = await replica.publish(source="v3", slug="new-slug")
    await cluster.release_of(releasing)
    forced = (await replica.ForceRollbackApp(project_id="shop")).deployment
    suspend = (await replica.SuspendApp(project_id="shop")).deployment
    assert (state(suspend), state(await replica.get(forced.id))) == ("QUEUED", "CANCELLED")
    assert (await replica.app()).HasField("suspension")

    await cluster.silence()
    await refusal(replica.publish(source="v4", on_conflict=REPLACE), "FAILED_PRECONDITION", AppSuspended)
    assert "forced" in await refusal(replica.CancelDeployment(deployment_id=suspend.id), "FAILED_PRECONDITION")
    for method in (replica.ResumeApp, replica.DeleteApp):
        assert (await refusal(method(project_id="shop"), "ABORTED", PublishInProgress)).deployment_id == suspend.id
    assert (await replica.SuspendApp(project_id="shop")).deployment.id == suspend.id

    orchestrator.let_go()
    assert story(await replica.events(suspend.id)) == ["QUEUED", "RELEASING", "suspending", "SUCCEEDED"]
    assert orchestrator.suspensions[suspend.id].request.slug == "new-slug"
    assert (await replica.run("ResumeApp")).restored_deployment_id == releasing.id


async def test_a_failed_suspend_or_resume_can_be_repeated(cluster, replica, orchestrator):
    await replica.deploy()
    for method, known, is_offline in (
        ("SuspendApp", orchestrator.suspensions, False),
        ("ResumeApp", orchestrator.releases, True),
    ):
        orchestrator.hold_releases = True
        started = (await getattr(replica, method)(project_id="shop")).deployment
        (await eventually(lambda: known.get(started.id))).fail("no", FAILURE_KIND_UNHEALTHY)  # noqa: B023
        assert state(await replica.ended(started.id)) == "FAILED" and (await replica.app()).offline == is_offline
        orchestrator.let_go()
        assert state(await replica.run(method)) == "SUCCEEDED" and (await replica.app()).offline != is_offline


async def test_a_delete_ends_a_suspension(replica):
    await replica.UpdateVariables(project_id="shop", set=SECRET)
    await replica.deploy()
    await replica.run("SuspendApp")
    assert state(await replica.run("DeleteApp")) == state(await replica.deploy()) == "SUCCEEDED"


async def test_an_orchestrator_that_cannot_suspend_or_purge_changes_nothing(replica, orchestrator):
    await replica.deploy()
    await orchestrator.stop()
    orchestrator.has_admin_service = False
    await orchestrator.start()
    await eventually(replica.parts.orchestrator.get_capabilities)
    before = await replica.app()
    for call in (replica.SuspendApp(project_id="shop"), replica.PurgeApp(project_id="shop"), replica.Reconcile()):
        await refusal(call, "FAILED_PRECONDITION")
    assert await replica.app() == before


@pytest.mark.parametrize(("can_suspend", "outcome"), [(True, "SUCCEEDED"), (False, "FAILED")])
async def test_a_suspension_commits_while_the_orchestrator_is_down(replica, orchestrator, can_suspend, outcome):
    await replica.deploy()
    await orchestrator.stop()
    suspend = (await replica.SuspendApp(project_id="shop")).deployment
    await refusal(replica.publish(source="v2"), "FAILED_PRECONDITION", AppSuspended)
    orchestrator.has_admin_service = can_suspend
    await orchestrator.start()
    assert state(await replica.ended(suspend.id)) == outcome
    assert state(await replica.run("ResumeApp")) == "SUCCEEDED"


@pytest.mark.parametrize("deleted_before", [False, True])
async def test_a_purge_erases_all_but_the_record_and_ends_credentials(cluster, orchestrator, deleted_before):
    replica, other = await cluster.replica(), await cluster.replica()
    await other.parts.tasks.stop("revocations")  # So it cannot have heard of the purge when it is next called.
    key = await replica.with_key("MANAGE", project_id="shop")
    token = (await replica.CreateToken(project_id="shop", scope="SCOPE_PUBLISH")).token
    released_claims = {"aud": "shiponce", "sub": "shop", "scope": "publish", "exp": int(time.time()) + 900}
    released_token = jwt.encode(released_claims, keys.derive("a secret key", "tokens"), "HS256")
    own, shared, unpublished = [await key.upload(content) for content in (b"own", b"shared", b"unpublished")]
    await key.UpdateVariables(project_id="shop", set=SECRET)
    earlier = [await key.deploy(source=own, request_id=f"r{n}") for n in range(25)] + [await key.deploy(source=shared)]
    neighbour = await replica.deploy("blog", shared)
    if deleted_before:
        await replica.run("DeleteApp")
    (before,) = await cluster.sql("SELECT fence, last_sequence FROM apps WHERE project_id = 'shop'")
    await other.with_token(token).ListApps()

    purge = await replica.run("PurgeApp", reason="asked to")
    assert (state(purge), purge.purge) == ("SUCCEEDED", True)
    for secret in (key.secret, token, released_token):
        await refusal(other.with_token(secret).publish(), "UNAUTHENTICATED")
        await refusal(replica.with_token(secret).ListApps(), "UNAUTHENTICATED")
    assert (await replica.ListKeys()).keys[0].HasField("revoke_time")

    assert [each.id for each in (await replica.ListDeployments(project_id="shop")).deployments] == [purge.id]
    await refusal(replica.get(earlier[0].id), "NOT_FOUND")
    for table in ("events", "requests"):
        assert not await cluster.sql(f"SELECT FROM {table} WHERE deployment_id NOT IN ($1, $2)", purge.id, neighbour.id)
    assert not await cluster.sql(
        "SELECT FROM apps WHERE variables IS NOT NULL UNION SELECT FROM deployments WHERE variables IS NOT NULL"
    )
    assert [path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file()] == [b"shared"]
    await refusal(replica.publish("blog", unpublished), "NOT_FOUND")

    assert (await replica.ListUsage()).usage[1].builds == 26
    assert (await replica.ListAuditEntries(project_id="shop")).entries[0].details["reason"] == "asked to"
    for fresh in (
        await replica.with_key("PUBLISH", project_id="shop"),
        replica.with_token((await replica.CreateToken(project_id="shop", scope="SCOPE_PUBLISH")).token),
    ):
        again = await fresh.deploy()
    assert orchestrator.builds[again.id].request.claim.fence > before["fence"]
    assert (await replica.app()).last_sequence > before["last_sequence"]
    await refusal(replica.PurgeApp(project_id="typo"), "NOT_FOUND")


async def test_nothing_waits_behind_a_purge_and_another_replica_finishes_it(cluster, replica, orchestrator):
    first = await replica.deploy()
    orchestrator.hold_releases = True
    purge = (await replica.PurgeApp(project_id="shop")).deployment
    await refusal(replica.publish(on_conflict=QUEUE), "ABORTED")
    await refusal(replica.SuspendApp(project_id="shop"), "ABORTED")
    other = await cluster.replica()
    await replica.stop()
    orchestrator.let_go()
    assert state(await other.ended(purge.id)) == "SUCCEEDED"
    await refusal(other.get(first.id), "NOT_FOUND")


async def test_a_publish_queued_while_a_delete_commits_keeps_no_variables(cluster, replica, orchestrator):
    await replica.UpdateVariables(project_id="shop", set=SECRET)
    await replica.deploy()
    orchestrator.hold_releases = True
    delete = (await replica.DeleteApp(project_id="shop")).deployment
    (app,) = await cluster.sql("SELECT fence FROM apps")

    # This is the write that ends the delete, made to pause after it has taken its snapshot and before it locks the app.
    sql, names, _ = replica.parts.database.compile(writes.WRITE)
    paused_sql = sql.replace("set_config('lock_timeout', '100ms', true)", "pg_advisory_xact_lock(1)")
    given = as_arrays([writes.Write("shop", delete.id, app["fence"], 1, 2, state="SUCCEEDED")]) | {"webhooks": False}
    connection = await asyncpg.connect(cluster.database_url)
    try:
        async with cluster.open_transaction("SELECT pg_advisory_xact_lock(1)"):
            write = asyncio.create_task(connection.fetch(paused_sql, *(given[name] for name in names)))
            await eventually(lambda: cluster.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
            queued = await replica.publish(source="v2", on_conflict=QUEUE)
        await write
    finally:
        await connection.close()
    assert not await cluster.sql(
        "SELECT FROM apps, deployments WHERE apps.variables IS NULL AND deployments.variables IS NOT NULL"
    )

    orchestrator.let_go()
    assert state(await replica.ended(queued.id)) == "SUCCEEDED"
    assert not orchestrator.builds[queued.id].request.variables
