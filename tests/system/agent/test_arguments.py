"""A call with a wrong argument does nothing, says why, and is not followed by a wrong success."""

import json

import pytest

from tests.system.agent.session import action, sentence
from tests.system.agent.test_repeats import count


async def test_every_tool_refuses_an_unknown_argument_and_names_its_own(replica, new_agent):
    await replica.deploy()
    await replica.deploy(source="v2")
    async with new_agent() as agent:
        for tool in (await agent.client.list_tools()).tools:
            refused = await getattr(agent, tool.name)(folder="dist")
            assert action(refused) == "fix_request" and "no argument 'folder'" in refused["message"]
            assert all(name in refused["message"] for name in tool.input_schema["properties"])
    assert await count(replica) == 2


async def test_an_invalid_argument_is_named_and_its_value_is_not_repeated(new_agent):
    cases = [
        ("wait", {"seconds": 0}, "'seconds'"),
        ("cancel", {}, "'deployment_id'"),
        ("set_variables", {"values": {"KEY": ["a secret"]}}, "'values.KEY'"),
    ]
    async with new_agent() as agent:
        for tool, arguments, name in cases:
            refused = await getattr(agent, tool)(**arguments)
            assert action(refused) == "fix_request" and name in refused["message"]
            assert "secret" not in json.dumps(refused)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("publish", {"folder": "dist"}, "publish_again"),
        ("publish", {"path": 1}, "publish_again"),
        ("rollback", {"to": "dep-1"}, "stop"),
        ("rollback", {"deployment_id": 1}, "stop"),
        ("rollback", {"deployment_id": "dep-absent"}, "stop"),
    ],
)
async def test_after_a_refused_change_an_earlier_success_is_not_done(replica, new_agent, tool, arguments, expected):
    await replica.deploy()
    async with new_agent() as agent:
        await agent.deploy()
        assert (await agent.wait(seconds=0))["status"] == "error"
        assert action(await agent.wait()) == "done"

        assert (await getattr(agent, tool)(**arguments))["status"] == "error"
        for answer in (await agent.wait(), await agent.status()):
            assert (answer.get("same_inputs"), action(answer)) == (False, expected) and tool in sentence(answer)
        assert action(await agent.finish(await getattr(agent, tool)())) == "done"
