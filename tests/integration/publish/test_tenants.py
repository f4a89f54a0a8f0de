"""Tenants' limits, which hold across replicas, and their usage."""

import asyncio
from collections import Counter

import grpc
import pytest

from shiponce.v1 import publish_pb2
from shiponce.v1.errors_pb2 import TenantLimitReached
from tests.support.cluster import let_pass, refusal, state
from tests.support.waiting import eventually


def over_limit(call):
    return refusal(call, "RESOURCE_EXHAUSTED", TenantLimitReached)


async def assign(replica, *projects, tenant="acme"):
    for project in projects:
        await replica.UpdateApp(project_id=project, tenant=tenant)


async def usage_of(replica, **fields):
    return {each.tenant: (each.builds, each.stored_bytes) for each in (await replica.ListUsage(**fields)).usage}


@pytest.mark.parametrize("limit", ["apps", "builds_at_once", "publishes_per_hour"])
async def test_racing_replicas_admit_exactly_the_limit_and_other_tenants_are_unaffected(cluster, orchestrator, limit):
    replicas = [await cluster.replica() for _ in range(2)]
    await replicas[0].SetLimits(tenant="acme", set={limit: 3})
    await assign(replicas[0], *(f"acme-{n}" for n in range(12)))
    await assign(replicas[0], *(f"rival-{n}" for n in range(12)), tenant="rival")
    orchestrator.hold_builds = True

    async def publish(tenant, n):
        try:
            return tenant, state(await replicas[n % 2].publish(f"{tenant}-{n}"))
        except grpc.aio.AioRpcError as error:
            return tenant, error.code().name

    outcomes = await asyncio.gather(*(publish(tenant, n) for n in range(12) for tenant in ("acme", "rival")))
    assert Counter(outcomes) == {("acme", "BUILDING"): 3, ("acme", "RESOURCE_EXHAUSTED"): 9, ("rival", "BUILDING"): 12}


async def test_losing_joining_and_repeating_cost_no_allowance(cluster, replica, orchestrator):
    await replica.SetLimits(set={"publishes_per_hour": 2})  # The default, which an app with no tenant has to itself.
    orchestrator.hold_builds = True
    first = await replica.publish(request_id="one")
    for _ in range(3):
        await refusal(replica.publish(source="other"), "ABORTED")
        assert (await replica.publish(on_conflict="CONFLICT_POLICY_QUEUE")).id == first.id
        assert (await replica.publish(request_id="one")).id == first.id
    orchestrator.let_go()
    await replica.ended(first.id)
    await cluster.sql("UPDATE recent_publishes SET time = time - interval '50 min'")
    await replica.deploy(source="v2")

    reached = await over_limit(replica.publish(source="v3"))
    assert (reached.tenant, reached.limit, reached.maximum) == ("", "publishes_per_hour", 2)
    assert 300 < reached.retry_delay.seconds <= 600
    assert state(await replica.run("RollbackApp")) == state(await replica.deploy("blog")) == "SUCCEEDED"
    await cluster.sql(f"UPDATE recent_publishes SET time = time - interval '{reached.retry_delay.seconds} s'")
    await replica.parts.retention.sweep()
    assert state(await replica.deploy(source="v3")) == "SUCCEEDED"
    await over_limit(replica.publish(source="v4"))


async def test_an_app_counts_once_towards_builds_and_a_refusal_cancels_nothing(replica, orchestrator):
    await replica.SetLimits(tenant="acme", set={"builds_at_once": 1, "publishes_per_hour": 3})
    await assign(replica, "shop", "blog")
    orchestrator.hold_builds = True
    await replica.publish()
    await replica.publish(source="v2", on_conflict="CONFLICT_POLICY_QUEUE")
    assert (await over_limit(replica.publish("blog"))).retry_delay.seconds
    third = await replica.publish(source="v3", on_conflict="CONFLICT_POLICY_REPLACE")
    await over_limit(replica.publish(source="v4", on_conflict="CONFLICT_POLICY_REPLACE"))
    orchestrator.let_go()
    assert state(await replica.ended(third.id)) == "SUCCEEDED"


async def test_the_limit_on_apps_counts_those_that_exist(replica):
    await replica.SetLimits(set={"apps": 1})
    await assign(replica, "shop", "blog")
    await replica.deploy()
    await replica.deploy("unassigned")
    assert not (await over_limit(replica.publish("blog"))).HasField("retry_delay")
    await over_limit(replica.RegisterApp(project_id="blog", slug="blog", url="https://blog.example"))
    await over_limit(replica.UpdateApp(project_id="unassigned", tenant="acme"))
    assert state(await replica.deploy(source="v2")) == "SUCCEEDED"
    await replica.run("DeleteApp")
    assert state(await replica.deploy("blog")) == state(await replica.run("PurgeApp")) == "SUCCEEDED"

    limits = await replica.SetLimits(tenant="acme", set={"apps": 0})
    assert limits.own.HasField("apps") and limits.effective.apps == 0
    assert state(await replica.deploy()) == "SUCCEEDED"
    limits = await replica.SetLimits(tenant="acme", unset=["apps"])
    assert not limits.own.HasField("apps") and limits.effective.apps == 1
    await replica.SetLimits(tenant="acme", set={"apps": 2})  # The app that was made under no limit counts.
    await over_limit(replica.UpdateApp(project_id="unassigned", tenant="acme"))
    for bad in ({"unset": ["bandwidth"]}, {"set": {"apps": 2**63}}, {"set": {"apps": 1}, "unset": ["apps"]}):
        await refusal(replica.SetLimits(**bad), "INVALID_ARGUMENT")


async def test_uploads_at_once_are_limited_across_replicas(cluster, replica):
    await replica.SetLimits(set={"uploads_at_once": 1})
    other = await cluster.replica()
    await assign(replica, "shop")
    slow, same_tenant = (
        await replica.with_key("PUBLISH", tenant="acme"),
        await other.with_key("PUBLISH", project_id="shop"),
    )

    async def start_slow_upload():
        call = slow._stub.UploadSource(metadata=slow._metadata)
        await call.write(publish_pb2.UploadSourceRequest(chunk=b"slow"))
        await eventually(lambda: cluster.sql("SELECT FROM upload_slots"))
        return call

    call = await start_slow_upload()
    await cluster.sql("UPDATE upload_slots SET expire_time = now()")
    await replica.parts.upload_slots._renew()
    assert (await over_limit(same_tenant.upload(b"second"))).limit == "uploads_at_once"
    await (await other.with_key("PUBLISH", tenant="rival")).upload(b"rival's")
    await other.upload(b"the service token's")
    call.cancel()

    async def is_free():
        return not await cluster.sql("SELECT FROM upload_slots")

    await eventually(is_free)
    await same_tenant.upload(b"second")
    # This is what a replica leaves behind if it is killed during an upload.
    await cluster.sql("INSERT INTO upload_slots VALUES ('left', 'acme', now() - interval '1 s')")
    await same_tenant.upload(b"third")


async def test_a_source_counts_against_its_uploader_or_else_its_first_publisher(cluster, replica):
    await replica.SetLimits(tenant="acme", set={"stored_bytes": 250})
    await assign(replica, "shop", "blog")
    caller = await replica.with_key("PUBLISH", project_id="shop")
    for _ in range(2):
        await caller.upload(b"a" * 100)
    shared, large = await replica.upload(b"b" * 100), await replica.upload(b"c" * 100)
    assert await usage_of(replica) == {"acme": (0, 100)}
    await replica.deploy("blog", shared)
    await replica.deploy("unassigned", shared)
    assert await usage_of(replica) == {"acme": (1, 200), "unassigned": (1, 0)}

    assert (await over_limit(caller.upload(b"d" * 100))).limit == "stored_bytes"
    await over_limit(replica.publish("shop", large))
    assert len(list(cluster.folder.rglob("*" + large.archive_digest[-20:] + "*"))) == 1
    assert len(await cluster.sql("SELECT FROM sources")) == 3

    await assign(replica, "blog", tenant="rival")
    assert await usage_of(replica, tenant="rival") == {"rival": (0, 100)}
    await let_pass(cluster, replica, days=8)
    assert await usage_of(replica, tenant="acme") == {"acme": (1, 0)}


async def test_a_source_that_a_tenants_key_uploaded_moves_with_the_app_that_published_it(replica):
    await assign(replica, "shop")
    caller = await replica.with_key("PUBLISH", tenant="acme")
    await caller.deploy(source=await caller.upload(b"a" * 100))
    await assign(replica, "shop", tenant="rival")
    assert await usage_of(replica) == {"acme": (1, 0), "rival": (0, 100)}


async def test_a_build_that_waits_for_a_slot_says_so_and_the_wait_is_not_billed(cluster, replica, orchestrator):
    await assign(replica, "shop", "blog")
    orchestrator.hold_builds = orchestrator.slots_are_full = True

    async def is_waiting(deployment, expected=True):
        return (await replica.get(deployment.id)).waiting_for_slot == expected

    waited, never_began = await replica.publish(), await replica.publish("blog")
    for deployment in (waited, never_began):
        (await cluster.build_of(deployment)).say("Waiting")
        await eventually(lambda: is_waiting(deployment))  # noqa: B023
    build = await cluster.build_of(waited)
    assert state(await replica.get(waited.id)) == "BUILDING" and build.request.tenant == "acme"
    assert not (await replica.CancelDeployment(deployment_id=never_began.id)).deployment.waiting_for_slot

    await cluster.sql("UPDATE deployments SET create_time = create_time - interval '1 hour'")
    orchestrator.slots_are_full = False
    build.say("Starting")
    await eventually(lambda: is_waiting(waited, False))
    await cluster.sql("UPDATE deployments SET build_start_time = build_start_time - interval '100 s'")
    build.fail()
    await replica.ended(waited.id)
    (usage,) = (await replica.ListUsage()).usage
    assert usage.builds == 1 and 100 <= usage.build_seconds < 1000


async def test_usage_is_listed_by_day_and_by_page(cluster, replica):
    await assign(replica, "shop")
    for project in ("shop", "blog", "docs"):
        await replica.deploy(project)
    await cluster.sql("UPDATE usage SET day = '2026-01-31'")
    await replica.deploy(source="v2")
    await replica.run("RollbackApp")
    assert await usage_of(replica, tenant="acme") == {"acme": (2, 0)}
    assert await usage_of(replica, tenant="acme", first_day="2026-01-01", last_day="2026-01-31") == {"acme": (1, 0)}
    page = await replica.ListUsage(page_size=2)
    assert [(each.tenant, each.is_unassigned_app) for each in page.usage] == [("acme", False), ("blog", True)]
    assert await usage_of(replica, page_token=page.next_page_token) == {"docs": (1, 0)}
    for bad in ({"first_day": "January"}, {"first_day": "2026-02-01", "last_day": "2026-01-01"}, {"page_token": "\0"}):
        await refusal(replica.ListUsage(**bad), "INVALID_ARGUMENT")
