"""A repeated call deploys nothing, and every call that only looks like one does."""

import asyncio

from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Variable
from tests.support.waiting import eventually
from tests.system.agent.session import action, agent_for


async def count(replica):
    return len((await replica.ListDeployments(project_id="shop")).deployments)


async def test_a_repeat_deploys_nothing_at_any_moment(replica, orchestrator, root):
    orchestrator.hold_builds = True
    async with agent_for(replica, root) as agent:
        together = await asyncio.gather(*(agent.publish() for _ in range(5)))
        (only,) = {answer["deployment_id"] for answer in together}
        running = await agent.publish()
        assert (running["status"], running["deployment_id"], action(running)) == ("already_publishing", only, "wait")
        assert "Do not edit files and do not retry" in running["next_action"]["sentence"]

        orchestrator.let_go()
        while (answer := await agent.publish())["status"] == "already_publishing":
            assert answer["deployment_id"] == only
        assert (answer["status"], answer["url"], action(answer)) == ("already_live", "http://shop.localhost", "done")
    async with agent_for(replica, root) as restarted:
        assert await restarted.publish(slug="shop") == answer
    assert await count(replica) == 1


async def test_going_back_to_earlier_files_or_to_a_new_slug_deploys(replica, orchestrator, root):
    async with agent_for(replica, root) as agent:
        for text in "ABA":
            (root / "index.html").write_text(text)
            assert (await agent.deploy())["status"] == "succeeded"
        assert (await agent.deploy(slug="store"))["url"] == "http://store.localhost"
        assert (await agent.publish())["status"] == "already_live"
    assert len(orchestrator.builds) == 4


async def test_the_same_files_deploy_after_a_platform_failure_or_a_cancel(replica, orchestrator, root):
    orchestrator.hold_builds = True
    async with agent_for(replica, root) as agent:
        first = await agent.publish()
        build = await eventually(lambda: orchestrator.builds.get(first["deployment_id"]))
        build.fail("The disk is full.", FAILURE_KIND_PLATFORM)
        failed = await agent.finish(first)
        assert (failed["status"], failed["failure_kind"], action(failed)) == ("failed", "platform", "publish_again")

        second = await agent.publish()
        assert second["status"] == "started"
        for _ in range(2):
            cancelled = await agent.cancel(deployment_id=second["deployment_id"])
            assert (cancelled["status"], action(cancelled)) == ("cancelled", "stop")

        orchestrator.let_go()
        assert (await agent.deploy())["status"] == "succeeded"
    assert await count(replica) == 3


async def test_the_same_files_deploy_after_variables_changed(replica, orchestrator, root):
    async with agent_for(replica, root) as agent:
        await agent.deploy()
        for values in (["first value"], ["second value"], []):
            change = {"set": [Variable(name="KEY", value=values[0])]} if values else {"unset": ["KEY"]}
            await replica.UpdateVariables(project_id="shop", **change)
            build = orchestrator.builds[(await agent.deploy())["deployment_id"]]
            assert [variable.value for variable in build.request.variables] == values
            assert (await agent.publish())["status"] == "already_live"


async def test_a_repeated_rollback_goes_back_once(replica, orchestrator, root):
    first, second, _ = [await replica.deploy(source=source) for source in ("v1", "v2", "v3")]
    orchestrator.hold_releases = True
    async with agent_for(replica, root) as agent:
        (only,) = {answer["deployment_id"] for answer in await asyncio.gather(*(agent.rollback() for _ in range(3)))}
        assert (await agent.rollback())["status"] == "already_publishing"
        orchestrator.let_go()
        assert (await agent.wait())["status"] == "succeeded"
        for arguments in ({}, {"deployment_id": second.id}):
            again = await agent.rollback(**arguments)
            assert (again["status"], again["deployment_id"]) == ("already_live", only)
        assert (await replica.get(only)).restored_deployment_id == second.id

        further = await agent.finish(await agent.rollback(deployment_id=first.id))
        assert (await replica.get(further["deployment_id"])).restored_deployment_id == first.id
    assert await count(replica) == 5


async def test_files_that_were_rolled_back_deploy_again(replica, root):
    await replica.deploy()
    async with agent_for(replica, root) as agent:
        for _ in range(2):
            await agent.deploy()
            assert (await agent.finish(await agent.rollback()))["status"] == "succeeded"
    assert await count(replica) == 5
