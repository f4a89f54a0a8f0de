"""The server for an agent on the same machine, which publishes from a folder. `shiponce mcp` runs it over stdio."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import jwt
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult
from pydantic import Field

from shiponce.agent.memory import Memory
from shiponce.agent.paths import resolve_inside
from shiponce.agent.server import DESTRUCTIVE, RECONNECT_SECONDS, AgentServer, NoCache, Slug, add_shared_tools
from shiponce.agent.tools import Tools
from shiponce.client import AsyncClient
from shiponce.client.key_format import scope_of_key


def make_server(root: Path, project_id: str) -> AgentServer:
    """The agent may publish only this app, and only from inside `root`, which must already be resolved."""
    memory = Memory()

    @asynccontextmanager
    async def open_tools(_: Context) -> AsyncIterator[Tools]:
        # Each call makes a new client, so that it finds a `shiponce dev` that has started or changed its address since.
        async with AsyncClient(reconnect_seconds=RECONNECT_SECONDS) as client:
            yield Tools(client, project_id, memory)

    server = AgentServer(f"These tools publish one app, {project_id}, from {root}.", open_tools, lambda _: memory)

    @server.tool(annotations=DESTRUCTIVE)
    async def publish(
        context: Context,
        path: Annotated[str, Field(max_length=4096, description="The app's folder or archive, from the root.")] = ".",
        slug: Slug = "",
        no_cache: NoCache = False,
    ) -> CallToolResult:
        """Start putting the app online, in place of its live release. Then call `wait`.

        Safe to repeat. "already_publishing" is not a failure: wait, and do not edit files or retry.
        """
        return await server.answer(
            context, lambda tools: tools.publish(lambda: resolve_inside(root, path), slug, no_cache)
        )

    add_shared_tools(server)

    if _may_set_variables(os.environ.get("SHIPONCE_TOKEN", "")):

        @server.tool(annotations=DESTRUCTIVE)
        async def set_variables(
            context: Context,
            values: dict[str, str] = {},  # noqa: B006 - it is never changed
            unset: list[str] = [],  # noqa: B006
            unmasked: Annotated[bool, Field(description="The values are not secret, and may show in logs.")] = False,
        ) -> CallToolResult:
            """Set or unset environment variables of the app's builds and servers. The next `publish` applies them."""
            return await server.answer(context, lambda tools: tools.set_variables(values, unset, unmasked))

    return server


def _may_set_variables(token: str) -> bool:
    """This only decides which tools to offer, which must work while the service is down. Publish checks every call."""
    if scope := scope_of_key(token.strip()):
        return scope == "manage"
    try:
        return "scope" not in jwt.decode(token.strip(), options={"verify_signature": False})
    except jwt.InvalidTokenError:
        return True  # It is not a project token, so it is taken for the service token.
