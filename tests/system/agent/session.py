"""The official MCP client, talking to a real `shiponce mcp` over stdio, or to a real console over HTTP."""

import json
import sys
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.cluster import TOKEN
from tests.support.waiting import eventually

# An agent pays for the list of tools in every conversation.
MAX_TOOL_LIST_CHARACTERS = 7_500


class Agent:
    """`await agent.publish(slug="shop")` calls a tool, and gives its structured result."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, tool):
        async def call(on_progress=None, **arguments):
            result = await self.client.call_tool(tool, arguments, progress_callback=on_progress)
            answer = result.structured_content
            assert answer, result.content
            assert json.loads(result.content[0].text) == answer
            assert result.is_error == (answer["status"] == "error")
            return answer

        return call

    async def finish(self, answer):
        return await self.wait(deployment_id=answer["deployment_id"], seconds=120)

    async def deploy(self, **arguments):
        started = await self.publish(**arguments)
        assert started["status"] == "started", started
        return await self.finish(started)


@asynccontextmanager
async def agent_for(replica, root, *options, token=TOKEN, mode="auto"):
    """No fixture, since the client must be opened and closed by one task."""
    settings = {"SHIPONCE_PUBLISH_ADDRESS": replica.address, "SHIPONCE_TOKEN": token} if replica else {}
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "shiponce.cli", "mcp", "--root", str(root), *options],
        env={"SHIPONCE_DATA_DIR": str(root.parent / "no-dev"), **settings},
    )
    async with Client(server, mode=mode) as client:
        yield Agent(client)


@asynccontextmanager
async def remote_agent(console_url, token, mode="auto", verify=True):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, verify=verify, trust_env=False, timeout=120) as http,
        Client(streamable_http_client(f"{console_url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield Agent(client)


async def held_build(agent, orchestrator):
    orchestrator.hold_builds = True
    started = await agent.publish()
    return started, await eventually(lambda: orchestrator.builds.get(started["deployment_id"]))


def tool_list_characters(tools):
    return len(json.dumps([tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]))


def sentence(answer):
    return answer["next_action"]["sentence"]


def action(answer):
    return answer["next_action"]["action"]
