"""A released replica knows nothing of suspensions, freezes and forced deployments, and still cannot break them."""

from shiponce.v1.deployment_pb2 import Variable
from tests.support.cluster import refusal, state


async def test_the_database_refuses_a_released_replica(replicas, cluster, orchestrator):
    both = await replicas.start_both()
    released, today = both["released"], both["today"]
    for project in ("shop", "forced", "frozen"):
        await released.deploy(project)
        await released.deploy(project, "v2")
    await today.FreezeApp(project_id="frozen")
    await today.UpdateApp(project_id="limited", tenant="acme")
    await today.SetLimits(tenant="acme", set={"publishes_per_hour": 1})
    await released.deploy("limited")
    await refusal(released.publish("limited"), "INTERNAL")
    assert (await today.ListUsage(tenant="acme")).usage[0].builds == 1
    orchestrator.hold_releases = True
    for project in ("shop", "forced"):
        await cluster.release_of(await released.publish(project, "v3"))
    suspend = (await today.SuspendApp(project_id="shop")).deployment
    forced = (await today.ForceRollbackApp(project_id="forced")).deployment

    await refusal(released.publish("frozen", "v3"), "INTERNAL")
    for waiting in (suspend, forced):
        await refusal(released.publish(waiting.project_id, "v4", on_conflict="CONFLICT_POLICY_REPLACE"), "INTERNAL")
        await refusal(released.CancelDeployment(deployment_id=waiting.id), "INTERNAL")

    # The released replica ends its releases, and the claims pass to deployments that it must not run.
    orchestrator.let_go()
    assert state(await today.ended(suspend.id)) == state(await today.ended(forced.id)) == "SUCCEEDED"
    assert suspend.id in orchestrator.suspensions and suspend.id not in orchestrator.releases
    assert not {suspend.id, forced.id} & orchestrator.builds.keys()
    for change in (
        released.publish("shop", "v4"),
        released.RollbackApp(project_id="shop"),
        released.RenameApp(project_id="shop", slug="other"),
        released.UpdateVariables(project_id="shop", set=[Variable(name="KEY", value="x")]),
    ):
        await refusal(change, "INTERNAL")
    assert (await today.app()).last_outcome.deployment_id == suspend.id

    assert state(await released.run("DeleteApp")) == state(await released.deploy()) == "SUCCEEDED"


async def test_a_released_replica_never_takes_a_preview_for_a_release(replicas, cluster, orchestrator):
    both = await replicas.start_both()
    released, today = both["released"], both["today"]
    orchestrator.hold_releases = True
    live = await released.publish()
    await cluster.release_of(live)
    preview = await today.preview(on_conflict="CONFLICT_POLICY_QUEUE")
    orchestrator.let_go()  # The released replica ends its release, and the claim passes to the preview.
    assert state(await today.ended(preview.id)) == "SUCCEEDED"
    await refusal(released.RollbackApp(project_id="shop", deployment_id=preview.id), "INTERNAL")
    assert (list(orchestrator.releases), (await today.app()).live_deployment_id) == ([live.id], live.id)

    await today.run("AddDomain", host="shop.test")
    await released.deploy(source="v3")
    assert len(await cluster.sql("SELECT FROM routes")) == 2
    await released.run("DeleteApp")
    assert not await cluster.sql("SELECT FROM routes")
