"""The server for agents on other machines. The console serves it over HTTP.

It never reads a path. A source is an uploaded digest, a reference, or files that are given in the call.
"""

from functools import partial
from typing import Annotated, Any

from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult
from pydantic import Field

from shiponce.agent import side_tools
from shiponce.agent.files import pack
from shiponce.agent.server import (
    DESTRUCTIVE,
    HARMLESS,
    NOT_IDEMPOTENT,
    AgentServer,
    MemoryOf,
    NoCache,
    OpenTools,
    PersonChecked,
    Slug,
    add_shared_tools,
)
from shiponce.client import InvalidArgument, Source
from shiponce.client.uploading import Files

TextFiles = Annotated[dict[str, str], Field(description="Each file's path and text.")]
Base64Files = Annotated[dict[str, str], Field(description="The same, for binary files.")]
Executable = Annotated[list[str], Field(description="Which of those paths are executable.")]
Digest = Annotated[str, Field(description="The sha256:… of an archive that is uploaded already.")]
Reference = Annotated[str, Field(description="A commit or image, if the platform builds those.")]


def make_server(open_tools: OpenTools, memory_of: MemoryOf) -> AgentServer:
    purpose = "These tools publish one app, which is the one that your token is for."
    server = AgentServer(purpose, open_tools, memory_of, _token_of)

    @server.tool(annotations=DESTRUCTIVE)
    async def publish(
        context: Context,
        files: TextFiles = {},  # noqa: B006 - it is never changed
        base64_files: Base64Files = {},  # noqa: B006
        executable: Executable = [],  # noqa: B006
        digest: Digest = "",
        reference: Reference = "",
        slug: Slug = "",
        no_cache: NoCache = False,
        person_checked: PersonChecked = "",
    ) -> CallToolResult:
        """Start putting the app online, in place of its live release. Then call `wait`.

        Give a digest, a reference, or ALL of the app's files (4 MiB at most): a file that you leave out goes offline.
        Safe to repeat. "already_publishing" is not a failure: wait, and do not edit files or retry.
        """
        source = partial(_find_source, files, base64_files, executable, digest, reference)
        return await server.answer(context, lambda tools: tools.publish(source, slug, no_cache, person_checked))

    @server.tool(annotations=HARMLESS)
    async def preview(
        context: Context,
        files: TextFiles = {},  # noqa: B006
        base64_files: Base64Files = {},  # noqa: B006
        executable: Executable = [],  # noqa: B006
        digest: Digest = "",
        reference: Reference = "",
        no_cache: bool = False,
        person_checked: PersonChecked = "",
    ) -> CallToolResult:
        """Start serving the app at an address of its own. It is NOT live. Then call `wait`. Safe to repeat.

        Give a digest, a reference, or ALL of the app's files (4 MiB at most).
        """
        source = partial(_find_source, files, base64_files, executable, digest, reference)
        return await server.answer(context, lambda tools: tools.preview(source, no_cache, person_checked))

    add_shared_tools(server)

    @server.tool(annotations=NOT_IDEMPOTENT)
    async def data(context: Context, import_digest: str = "") -> CallToolResult:
        """Show the size of the app's data. Importing an uploaded backup replaces ALL of it: ask the user first."""
        if not import_digest:
            return await server.answer(context, side_tools.describe_data)
        archive = partial(Source, archive_digest=import_digest)
        return await server.answer(context, lambda tools: side_tools.import_data(tools, archive))

    return server


def _find_source(
    files: dict[str, str], base64_files: dict[str, str], executable: list[str], digest: str, reference: str
) -> Files | Source:
    if [bool(files or base64_files or executable), bool(digest), bool(reference)].count(True) != 1:
        raise InvalidArgument("Give exactly one source: files, digest or reference. No path is read here.")
    if digest:
        return Source(archive_digest=digest)
    if reference:
        return Source(reference=reference)
    return pack(files, base64_files, executable)


def _token_of(context: ServerRequestContext[Any, Any]) -> str:
    """The console has already checked that the header has the form `Bearer <token>`, and that the token is valid."""
    header: str = context.request.headers["authorization"] if context.request else ""
    return header.partition(" ")[2]
