"""Refuses requests from other sites, especially from published apps, which may run on a neighbouring host or port.

The main defence is that the console uses no cookie, because cookies ignore ports and a sibling host can set them. A
page keeps the token in its own origin's storage and sends it as a header, so a request from another site carries no
credentials. The checks in this module are a second defence.
"""

import ipaddress
import re

from connectrpc.code import Code
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiponce.client import PermissionDenied, connection
from shiponce.console import error_responses
from shiponce.console.connect import errors as connect_errors
from shiponce.console.connect.route import CONNECT_PREFIX
from shiponce.console.mcp_route import MCP_PATH
from shiponce.console.settings import ConsoleSettings

_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "origin-agent-cluster": "?1",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


class CrossSiteProtection:
    """Middleware that checks each request's host and origin, and adds security headers to each response."""

    def __init__(self, app: ASGIApp, settings: ConsoleSettings) -> None:
        self._app = app
        own_host, _ = connection.split_address(settings.console_address)
        self._hosts = {"localhost", own_host.lower(), *settings.console_hosts}
        self._origins = settings.console_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        is_connect = scope["path"].startswith(CONNECT_PREFIX)
        is_api = is_connect or scope["path"].startswith(("/api/", MCP_PATH))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = {"cache-control": "no-store" if is_api else "no-cache"}
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | caching)
            await send(message)

        reason = self._refusal_reason(Headers(scope=scope), is_api)
        app = self._app
        if reason and is_connect:
            app = connect_errors.refusal(403, Code.PERMISSION_DENIED, reason)
        elif reason:
            app = error_responses.response(PermissionDenied(reason))
        await app(scope, receive, send_with_headers)

    def _refusal_reason(self, headers: Headers, is_api: bool) -> str | None:
        """Returns why the request is refused, or None if it is allowed."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_allowed_host(re.sub(r":\d+$", "", host)):
            return "The console does not answer to this host name. If it should, add it to SHIPONCE_CONSOLE_HOSTS."
        if origin in self._origins:
            return None
        # Any site may link to a page, since opening one changes nothing.
        if not is_api and headers.get("sec-fetch-dest") == "document":
            return None
        is_own_origin = origin in (None, f"http://{host}", f"https://{host}")
        if is_own_origin and headers.get("sec-fetch-site", "none") in ("same-origin", "none"):
            return None
        return "The console takes no requests from other sites. To allow one, add it to SHIPONCE_CONSOLE_ORIGINS."

    def _is_allowed_host(self, name: str) -> bool:
        """Allows any IP address, but only listed names: anyone can point a name at this machine (DNS rebinding)."""
        try:
            ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return name in self._hosts
        return True
