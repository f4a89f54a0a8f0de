"""Serves the agent's tools over MCP's streamable HTTP transport, to callers with a project's token or key."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from mcp.server.mcpserver import Context
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from shiponce.agent.memory import Memory
from shiponce.agent.remote import make_server
from shiponce.agent.tools import Tools
from shiponce.client import LimitExceeded, PermissionDenied, Unauthenticated
from shiponce.console import bodies, error_responses, sessions, uploads

MCP_PATH = "/mcp"
MAX_REQUEST_BYTES = 4 << 20
MAX_REMEMBERED_TOKENS = 10_000


class McpRoute:
    """An ASGI app. It keeps no MCP sessions, so any console can answer any request."""

    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._memories: OrderedDict[bytes, Memory] = OrderedDict()  # By token. The one used longest ago is first.
        server = make_server(_open_tools, lambda context: _tools_of(context).memory)
        # This call makes the session manager. `CrossSiteProtection` has checked each request's host and origin already.
        server.streamable_http_app(
            stateless_http=True,
            max_request_body_size=MAX_REQUEST_BYTES,
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        self._manager = server.session_manager

    def running(self) -> AbstractAsyncContextManager[None]:
        """Requests are served only inside this block."""
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            project_id = (await sessions.token_scope(request))["projectId"]
        except Unauthenticated as error:
            refusal = error_responses.response(error)
            refusal.headers["www-authenticate"] = "Bearer"
            return await refusal(scope, receive, send)
        if not isinstance(project_id, str):
            raise PermissionDenied(
                "MCP over HTTP takes a project token or key, which names the app. Get one: `shiponce token`."
            )
        memory = self._memory_for(request)
        body = await _read_body(request, memory)
        request.state.tools = Tools(
            sessions.client_for(request), project_id, memory, self._stopping, lambda: uploads.upload_slot(request)
        )
        return await self._manager.handle_request(scope, _receiver(body, receive), send)

    def _memory_for(self, request: Request) -> Memory:
        key = hashlib.sha256(sessions.bearer_token(request.headers).encode()).digest()
        self._memories[key] = memory = self._memories.pop(key, None) or Memory()
        if len(self._memories) > MAX_REMEMBERED_TOKENS:
            self._memories.popitem(last=False)
        return memory


async def _read_body(request: Request, memory: Memory) -> bytes:
    """The library would wait for ever for a sender that has gone silent."""
    try:
        return await bodies.read_bytes(request, MAX_REQUEST_BYTES)
    except LimitExceeded as error:
        # Only a publish or a preview is this large. A later `wait` must not report an earlier success as its result.
        memory.record_missing_change("upload")
        raise LimitExceeded(f"{error} Or upload an archive, and publish its digest.") from None


def _receiver(body: bytes, receive: Receive) -> Receive:
    """Gives the library `body`, and afterwards the caller's disconnect."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_body() -> Message:
        return unread.pop() if unread else await receive()

    return receive_body


@asynccontextmanager
async def _open_tools(context: Context) -> AsyncIterator[Tools]:
    yield _tools_of(context)


def _tools_of(context: Context) -> Tools:
    request = context.request_context.request
    assert isinstance(request, Request)
    tools: Tools = request.state.tools
    return tools
