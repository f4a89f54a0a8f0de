import asyncio

from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Variable
from shiponce.v1.errors_pb2 import PublishInProgress
from tests.support.cluster import refusal


def set_key(replica, value, name="KEY"):
    return replica.UpdateVariables(project_id="shop", set=[Variable(name=name, value=value)])


def values(work):
    return [variable.value for variable in work.request.variables]


async def test_values_reach_the_orchestrator_and_nobody_else(cluster, replica, orchestrator):
    assert list((await set_key(replica, "hunter2")).variables) == [Variable(name="KEY")]
    await refusal(replica.app(), "NOT_FOUND")
    deployment = await replica.deploy()
    assert values(orchestrator.builds[deployment.id]) == values(orchestrator.releases[deployment.id]) == ["hunter2"]
    assert list((await replica.ListVariables(project_id="shop")).variables) == [Variable(name="KEY")]
    for table in ("apps", "deployments"):
        assert "hunter2" not in str([tuple(row) for row in await cluster.sql(f"SELECT * FROM {table}")])


async def test_a_deployment_keeps_the_values_that_it_started_with(replica, orchestrator):
    await set_key(replica, "old")
    orchestrator.hold_builds = True
    first = await replica.publish()
    await set_key(replica, "old")
    assert (await refusal(replica.publish(), "ABORTED", PublishInProgress)).same_inputs
    assert not (await replica.get(first.id)).variables_changed
    await set_key(replica, "new")
    assert (await replica.get(first.id)).variables_changed
    assert not (await refusal(replica.publish(), "ABORTED", PublishInProgress)).same_inputs
    second = await replica.publish(on_conflict="CONFLICT_POLICY_QUEUE")
    await replica.UpdateVariables(project_id="shop", unset=["KEY", "UNKNOWN"])
    orchestrator.let_go()
    await replica.ended(second.id)
    back = await replica.ended((await replica.RollbackApp(project_id="shop")).deployment.id)
    assert [values(orchestrator.releases[one.id]) for one in (first, second, back)] == [["old"], ["new"], ["old"]]


async def test_updates_at_the_same_time_all_hold(replica):
    await asyncio.gather(*(set_key(replica, "value", f"KEY_{n}") for n in range(12)))
    assert len((await replica.ListVariables(project_id="shop")).variables) == 12


async def test_a_lost_key_is_the_platforms_fault(cluster, replica):
    await set_key(replica, "value")
    await replica.deploy()
    await replica.deploy()
    keyless = await cluster.replica(secret_key=["another"])
    failure = (await keyless.deploy()).failure
    assert failure.kind == FAILURE_KIND_PLATFORM and "SHIPONCE_SECRET_KEY" in failure.message
    await refusal(keyless.RollbackApp(project_id="shop"), "FAILED_PRECONDITION")
    assert (await (await cluster.replica(secret_key=["another", "a secret key"])).deploy()).url


async def test_delete_forgets_every_value(cluster, replica):
    await set_key(replica, "value")
    await replica.deploy()
    await replica.ended((await replica.DeleteApp(project_id="shop")).deployment.id)
    for table in ("apps", "deployments"):
        assert not await cluster.sql(f"SELECT FROM {table} WHERE variables IS NOT NULL")


async def test_a_publish_that_waits_behind_a_delete_brings_no_value_back(cluster, replica, orchestrator):
    await set_key(replica, "value")
    await replica.deploy()
    orchestrator.hold_releases = True
    await replica.DeleteApp(project_id="shop")
    waiting = await replica.publish(on_conflict="CONFLICT_POLICY_QUEUE")
    orchestrator.let_go()
    assert not (await replica.ended(waiting.id)).variables_changed
    assert values(orchestrator.builds[waiting.id]) == values(orchestrator.releases[waiting.id]) == []
    assert not await cluster.sql("SELECT FROM deployments WHERE variables IS NOT NULL")
