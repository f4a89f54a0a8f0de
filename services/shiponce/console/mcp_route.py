"""Serves the agent's tools over MCP's streamable HTTP transport, to callers with a project token."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from mcp.server.mcpserver import Context
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from shiponce.agent.memory import Memory
from shiponce.agent.remote import make_server
from shiponce.agent.tools import Tools
from shiponce.client import PermissionDenied, Unauthenticated
from shiponce.console import error_responses, sessions

MCP_PATH = "/mcp"
MAX_REQUEST_BYTES = 4 << 20
MAX_REMEMBERED_TOKENS = 10_000


class McpRoute:
    """An ASGI app. It keeps no MCP sessions, so any console can answer any request."""

    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._memories: OrderedDict[bytes, Memory] = OrderedDict()  # By token. The one used longest ago is first.
        server = make_server(_open_tools)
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
        request = Request(scope)
        try:
            project_id = (await sessions.token_scope(request))["projectId"]
        except Unauthenticated as error:
            refusal = error_responses.response(error)
            refusal.headers["www-authenticate"] = "Bearer"
            return await refusal(scope, receive, send)
        if not isinstance(project_id, str):
            raise PermissionDenied(
                "MCP over HTTP takes a project token, which names the app. Get one: `shiponce token`."
            )
        request.state.tools = Tools(sessions.client_for(request), project_id, self._memory_for(request), self._stopping)
        return await self._manager.handle_request(scope, receive, send)

    def _memory_for(self, request: Request) -> Memory:
        key = hashlib.sha256(sessions.bearer_token(request.headers).encode()).digest()
        self._memories[key] = memory = self._memories.pop(key, None) or Memory()
        if len(self._memories) > MAX_REMEMBERED_TOKENS:
            self._memories.popitem(last=False)
        return memory


@asynccontextmanager
async def _open_tools(context: Context) -> AsyncIterator[Tools]:
    request = context.request_context.request
    assert isinstance(request, Request)
    yield request.state.tools
