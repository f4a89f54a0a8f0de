"""The server for agents on other machines. The console serves it over HTTP.

It never reads a path. A source is an uploaded digest, a reference, or files that are given in the call.
"""

from typing import Annotated

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult
from pydantic import Field

from shiponce.agent.files import pack
from shiponce.agent.server import DESTRUCTIVE, AgentServer, MemoryOf, NoCache, OpenTools, Slug, add_shared_tools
from shiponce.client import InvalidArgument, Source
from shiponce.client.uploading import Files


def make_server(open_tools: OpenTools, memory_of: MemoryOf) -> AgentServer:
    server = AgentServer("These tools publish one app, which is the one that your token is for.", open_tools, memory_of)

    @server.tool(annotations=DESTRUCTIVE)
    async def publish(
        context: Context,
        files: Annotated[dict[str, str], Field(description="Each file's path and text.")] = {},  # noqa: B006
        base64_files: Annotated[dict[str, str], Field(description="The same, for binary files.")] = {},  # noqa: B006
        executable: Annotated[list[str], Field(description="Which of those paths are executable.")] = [],  # noqa: B006
        digest: Annotated[str, Field(description="The sha256:… of an archive that is uploaded already.")] = "",
        reference: Annotated[str, Field(description="A commit or image, if the platform builds those.")] = "",
        slug: Slug = "",
        no_cache: NoCache = False,
    ) -> CallToolResult:
        """Start putting the app online, in place of its live release. Then call `wait`.

        Give a digest, a reference, or ALL of the app's files (4 MiB at most): a file that you leave out goes offline.
        Safe to repeat. "already_publishing" is not a failure: wait, and do not edit files or retry.
        """

        def find_source() -> Files | Source:
            if [bool(files or base64_files or executable), bool(digest), bool(reference)].count(True) != 1:
                raise InvalidArgument("Give exactly one source: files, digest or reference. No path is read here.")
            if digest:
                return Source(archive_digest=digest)
            if reference:
                return Source(reference=reference)
            return pack(files, base64_files, executable)

        return await server.answer(context, lambda tools: tools.publish(find_source, slug, no_cache))

    add_shared_tools(server)
    return server
