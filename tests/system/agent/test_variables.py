"""An agent may list variables by name, and may set them if its token allows that."""

import json

from shiponce.v1.publish_pb2 import SCOPE_PUBLISH
from tests.system.agent.session import action, held_build


async def test_variables_are_live_only_after_a_publish_and_no_value_comes_back(orchestrator, new_agent):
    async with new_agent() as agent:
        assert (await agent.list_variables())["variables"] == []
        started, build = await held_build(agent, orchestrator)
        saved = await agent.set_variables(values={"KEY": "a secret value", "OLD": "another value"})
        assert (saved["variables"], action(saved)) == (["KEY", "OLD"], "publish_again")
        orchestrator.let_go()
        assert action(await agent.finish(started)) == "publish_again"
        assert not build.request.variables

        await agent.set_variables(values={"MODE": "production"}, unset=["OLD"], unmasked=True)
        live = await agent.deploy()
        listed = await agent.list_variables()
    assert action(live) == "done" and listed["variables"] == ["KEY", "MODE"]
    variables = orchestrator.builds[live["deployment_id"]].request.variables
    assert [(each.value, each.unmasked) for each in variables] == [("a secret value", False), ("production", True)]
    assert "secret" not in json.dumps([saved, listed])


async def test_a_later_change_by_someone_else_is_not_taken_for_the_agents(replica, new_agent):
    async with new_agent() as agent:
        await agent.set_variables(values={"MINE": "a value"})
        await agent.deploy()
        await replica.UpdateVariables(project_id="shop", set=[{"name": "THEIRS", "value": "another value"}])
        assert action(await agent.status()) == "done"


async def test_a_bad_or_empty_change_is_refused(new_agent):
    async with new_agent() as agent:
        for arguments in ({}, {"values": {"1 bad": "value"}}, {"values": {"KEY": "value"}, "unset": ["KEY"]}):
            assert action(await agent.set_variables(**arguments)) == "fix_request"
        assert (await agent.list_variables())["variables"] == []


async def test_a_project_token_is_offered_only_the_list(replica, new_agent):
    token = (await replica.CreateToken(project_id="shop", scope=SCOPE_PUBLISH)).token
    async with new_agent(token) as agent:
        names = [tool.name for tool in (await agent.client.list_tools()).tools]
        assert "list_variables" in names and "set_variables" not in names
        assert (await agent.client.call_tool("set_variables", {"values": {"KEY": "value"}})).is_error
        assert (await agent.list_variables())["variables"] == []
