"""What an agent is told when an operator steps in, and about slots and a rollback's variables."""

from tests.support.waiting import eventually
from tests.system.agent.session import action, held_build


async def test_the_agent_does_not_undo_an_operators_work(replica, orchestrator, new_agent):
    await replica.deploy(source="good")
    await replica.deploy(source="bad")
    async with new_agent() as agent:
        orchestrator.slots_are_full = True
        started, build = await held_build(agent, orchestrator)
        build.say("Waiting for another build to end")

        async def says_that_it_waits():
            return (await agent.status())["stage"] == "waiting_for_slot"

        await eventually(says_that_it_waits)
        await replica.run("ForceRollbackApp")
        assert action(await agent.finish(started)) == "stop"

        await replica.run("SuspendApp")
        status = await agent.status()
        assert action(status) == "stop" and "url" not in status
        assert action(await agent.publish()) == "stop"


async def test_a_rollback_names_old_variables_and_following_its_advice_applies_todays(replica, new_agent):
    first = await replica.deploy()
    await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "rotated"}])
    await replica.deploy(source="v2")
    async with new_agent() as agent:
        started = await agent.rollback()
        assert "older values of KEY" in started["next_action"]["sentence"]
        await agent.finish(started)
        again = await replica.get((await agent.finish(await agent.rollback(current_variables=True)))["deployment_id"])
    assert (again.restored_deployment_id, again.variables_changed) == (first.id, False)
