"""What a released replica does, and is kept from doing, once today's code has migrated its database."""

import asyncio

import pytest

from tests.support.cluster import state, story
from tests.support.waiting import eventually
from tests.system.upgrade.versioned_stack import run

QUEUE = "CONFLICT_POLICY_QUEUE"


@pytest.fixture
def shiponce(replicas, versions):
    """Runs a command of either version to its end, on the test's database."""
    return lambda version, *arguments: asyncio.to_thread(
        run, versions[version].shiponce(*arguments), replicas.variables()
    )


@pytest.fixture
def released_heartbeat_seconds():
    return 0.2


@pytest.fixture
async def released(replicas, shiponce, orchestrator, released_heartbeat_seconds):
    """A released replica whose database was migrated while it ran. The orchestrator holds its builds."""
    replica = await replicas.start("released", heartbeat_seconds=released_heartbeat_seconds)
    migrated = await shiponce("today", "migrate")
    assert migrated.returncode == 0, migrated.stderr
    orchestrator.hold_builds = True
    return replica


async def give_unknown_operation(cluster, deployment):
    """Does what a later version would: its migration allows one more operation, and its replica records one."""
    await cluster.sql("ALTER TABLE deployments DROP CONSTRAINT known_operation")
    await cluster.sql("UPDATE deployments SET operation = 'FROM_THE_FUTURE' WHERE id = $1", deployment.id)


async def claim_of(cluster, project_id):
    [claim] = await cluster.sql(
        "SELECT running_deployment_id, owner, fence FROM apps WHERE project_id = $1", project_id
    )
    return dict(claim)


def calls_for(orchestrator, deployment):
    kinds = (orchestrator.builds, orchestrator.releases, orchestrator.removals)
    return sum(work[deployment.id].calls for work in kinds if deployment.id in work)


async def wait_for_a_whole_sweep(replica, cluster):
    """Has the replica take over another app's claim, so that it has also had its chance at every claim before that."""
    deployment = await replica.publish("bystander")
    build = await cluster.build_of(deployment)
    await cluster.sql("UPDATE apps SET owner = NULL, fence = fence + 1 WHERE project_id = 'bystander'")
    await eventually(lambda: build.calls == 2)
    build.finish()
    await replica.ended(deployment.id)


async def assert_left_for_a_newer_replica(released, cluster, deployment, in_state, calls=0):
    await wait_for_a_whole_sweep(released, cluster)
    claim = await claim_of(cluster, deployment.project_id)
    [row] = await cluster.sql("SELECT state FROM deployments WHERE id = $1", deployment.id)
    assert calls_for(cluster.orchestrator, deployment) == calls
    assert (claim["running_deployment_id"], row["state"]) == (deployment.id, in_state)
    assert await can_be_resumed(cluster, deployment.project_id)


async def can_be_resumed(cluster, project_id):
    """The claim has no owner, or one whose heartbeat has expired."""
    query = "SELECT owner IS NULL OR heartbeat_time < now() - interval '5 min' FROM apps WHERE project_id = $1"
    return (await cluster.sql(query, project_id))[0][0]


async def test_a_running_released_replica_still_deploys(released, orchestrator):
    orchestrator.hold_builds = False
    for source in ("v1", "v2"):
        assert state(await released.deploy(source=source)) == "SUCCEEDED"
    for change, fields in [(released.RollbackApp, {}), (released.RenameApp, {"slug": "new"}), (released.DeleteApp, {})]:
        deployment = (await change(project_id="shop", **fields)).deployment
        assert state(await released.ended(deployment.id)) == "SUCCEEDED"


async def test_the_release_refuses_to_start_and_says_why(shiponce, cluster):
    assert (await shiponce("today", "migrate")).returncode == 0
    [(version,)] = await cluster.sql("SELECT version_num FROM alembic_version")
    for command in (["serve", "publish"], ["migrate"]):
        refused = await shiponce("released", *command)
        assert refused.returncode == 1
        assert f"is at version {version}, which this shiponce does not know. Upgrade shiponce" in refused.stderr
        assert "Traceback" not in refused.stderr


async def test_todays_replica_can_be_kept_from_migrating(replicas, shiponce, versions):
    assert (await shiponce("released", "migrate")).returncode == 0
    command = versions["today"].shiponce("serve", "publish")
    refused = await asyncio.to_thread(run, command, replicas.variables(migrate_at_start="false"))
    assert refused.returncode == 1
    assert "shiponce migrate" in refused.stderr
    await replicas.start("released")


@pytest.mark.parametrize(
    "leave", ["heartbeat_time = now() - interval '10 min'", "owner = NULL"], ids=["expired", "handed over"]
)
async def test_it_takes_over_every_claim_but_one_with_an_unknown_operation(released, replicas, cluster, leave):
    newer = await replicas.start("today")
    before, unknown, after = [await newer.publish(project) for project in ("app-a", "app-b", "app-c")]
    builds = [await cluster.build_of(deployment) for deployment in (before, unknown, after)]
    newer.service.kill()
    await give_unknown_operation(cluster, unknown)

    await cluster.sql(f"UPDATE apps SET {leave}")  # One statement, so that one sweep meets all three.
    await eventually(lambda: builds[0].calls == builds[2].calls == 2)
    for build in builds:
        build.finish()
    for deployment in (before, after):
        assert state(await released.ended(deployment.id)) == "SUCCEEDED"
    await assert_left_for_a_newer_replica(released, cluster, unknown, "BUILDING", calls=1)


@pytest.mark.parametrize("ending", ["SUCCEEDED", "CANCELLED"])
async def test_it_is_not_handed_a_waiting_deployment_with_an_unknown_operation(released, cluster, ending):
    running = await released.publish(source="v1")
    waiting = await released.publish(source="v2", on_conflict=QUEUE)
    build = await cluster.build_of(running)
    await give_unknown_operation(cluster, waiting)

    if ending == "SUCCEEDED":
        build.finish()
    else:
        await released.CancelDeployment(deployment_id=running.id)
    assert story(await asyncio.wait_for(released.events(running.id), 60))[-1] == ending
    await assert_left_for_a_newer_replica(released, cluster, waiting, "QUEUED")


@pytest.mark.parametrize(
    "released_heartbeat_seconds", [100]
)  # So that the publish meets the claim before a sweep does.
async def test_a_publish_does_not_make_it_finish_an_expired_unknown_operation(
    released, replicas, cluster, orchestrator
):
    """A publish that meets an expired release would otherwise take that claim, to finish the release first."""
    newer = await replicas.start("today")
    orchestrator.hold_builds, orchestrator.hold_releases = False, True
    unknown = await newer.publish(source="v1")
    await cluster.release_of(unknown)
    orchestrator.hold_builds, orchestrator.hold_releases = True, False
    newer.service.kill()
    await give_unknown_operation(cluster, unknown)
    await cluster.silence()

    assert state(await released.publish(source="v2")) == "QUEUED"
    await assert_left_for_a_newer_replica(released, cluster, unknown, "RELEASING", calls=2)


async def test_a_released_replicas_claim_is_not_resumed_before_it_expires(replicas, cluster, orchestrator):
    released = await replicas.start("released", heartbeat_seconds=100)
    _survivor, silent = [await replicas.start("today", resume_after_seconds=2) for _ in range(2)]
    orchestrator.hold_builds = True
    kept = await cluster.build_of(await released.publish("kept"))
    resumed = await cluster.build_of(await silent.publish("resumed"))
    await cluster.sql("UPDATE apps SET heartbeat_time = now() - interval '2 min' WHERE project_id = 'kept'")
    claim = await claim_of(cluster, "kept")

    # The survivor shows that it resumes claims early, by doing so for a replica that fell silent later.
    silent.service.kill()
    await eventually(lambda: resumed.calls == 2)
    assert (await claim_of(cluster, "kept"), kept.calls) == (claim, 1)
