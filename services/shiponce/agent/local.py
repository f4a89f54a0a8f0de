"""The server for an agent on the same machine, which publishes from a folder. `shiponce mcp` runs it over stdio."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult
from pydantic import Field

from shiponce.agent import side_tools
from shiponce.agent.answers import Answer
from shiponce.agent.memory import Memory
from shiponce.agent.paths import new_export_file, resolve_inside
from shiponce.agent.server import (
    DESTRUCTIVE,
    HARMLESS,
    NOT_IDEMPOTENT,
    RECONNECT_SECONDS,
    AgentServer,
    NoCache,
    PersonChecked,
    Slug,
    add_shared_tools,
)
from shiponce.agent.tools import Tools
from shiponce.client import AsyncClient, InvalidArgument

SourcePath = Annotated[str, Field(max_length=4096, description="The app's folder or archive, from the root.")]


def make_server(root: Path, project_id: str) -> AgentServer:
    """The agent may publish only this app, and only from inside `root`, which must already be resolved."""
    memory = Memory()
    token = os.environ.get("SHIPONCE_TOKEN", "")

    @asynccontextmanager
    async def open_tools(_: Context) -> AsyncIterator[Tools]:
        # Each call makes a new client, so that it finds a `shiponce dev` that has started or changed its address since.
        async with AsyncClient(reconnect_seconds=RECONNECT_SECONDS) as client:
            yield Tools(client, project_id, memory)

    server = AgentServer(
        f"These tools publish one app, {project_id}, from {root}.", open_tools, lambda _: memory, lambda _: token
    )

    @server.tool(annotations=DESTRUCTIVE)
    async def publish(
        context: Context,
        path: SourcePath = ".",
        slug: Slug = "",
        no_cache: NoCache = False,
        person_checked: PersonChecked = "",
    ) -> CallToolResult:
        """Start putting the app online, in place of its live release. Then call `wait`.

        Safe to repeat. "already_publishing" is not a failure: wait, and do not edit files or retry.
        """
        return await server.answer(
            context, lambda tools: tools.publish(lambda: resolve_inside(root, path), slug, no_cache, person_checked)
        )

    @server.tool(annotations=HARMLESS)
    async def preview(
        context: Context, path: SourcePath = ".", no_cache: bool = False, person_checked: PersonChecked = ""
    ) -> CallToolResult:
        """Start serving the app at an address of its own. It is NOT live. Then call `wait`. Safe to repeat."""
        return await server.answer(
            context, lambda tools: tools.preview(lambda: resolve_inside(root, path), no_cache, person_checked)
        )

    add_shared_tools(server)

    @server.tool(annotations=DESTRUCTIVE)
    async def set_variables(
        context: Context,
        values: dict[str, str] = {},  # noqa: B006 - it is never changed
        unset: list[str] = [],  # noqa: B006
        unmasked: Annotated[bool, Field(description="The values are not secret, and may show in logs.")] = False,
        for_previews: Annotated[bool, Field(description="Previews get these secrets too.")] = False,
    ) -> CallToolResult:
        """Set or unset environment variables of the app's builds and servers. The next `publish` applies them."""
        return await server.answer(context, lambda tools: tools.set_variables(values, unset, unmasked, for_previews))

    @server.tool(annotations=NOT_IDEMPOTENT)
    async def data(context: Context, export: bool = False, import_path: str = "") -> CallToolResult:
        """Show the size of the app's data, or export a backup. An import replaces ALL of it: ask the user first."""

        async def call(tools: Tools) -> Answer:
            if export and import_path:
                raise InvalidArgument("Nothing was done. Give `export` or `import_path`, not both.")
            if export:
                return await side_tools.export_data(tools, lambda: new_export_file(root))
            if import_path:
                return await side_tools.import_data(tools, lambda: resolve_inside(root, import_path))
            return await side_tools.describe_data(tools)

        return await server.answer(context, call)

    return server
