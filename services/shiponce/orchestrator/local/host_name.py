"""Tells an app that rejects its own host name from an API whose `/` answers 400, which is healthy."""

import asyncio
import re
from contextlib import suppress

import httpx2

from shiponce.orchestrator.failures import Unhealthy

_MAX_BODY_BYTES = 16 << 10
_REQUEST_SECONDS = 10
_MISSING_PAGE = "/shiponce-missing-page"
# Django's error page with DEBUG on, and the answers of Starlette and Flask.
_NAMES_THE_HOST = re.compile(r"DisallowedHost|^Invalid host header$|Host \S{1,300} is not trusted")
# With DEBUG off, Django gives no reason.
_DJANGOS_PAGE = "<title>Bad Request (400)</title>"


async def require_accepted(client: httpx2.AsyncClient, origin: str, path: str, host: str) -> None:
    """Raises Unhealthy if the host name is why `path` answered with status 400."""
    _, body = await _get(client, origin + path, host)
    if not _NAMES_THE_HOST.search(body):
        # An app that rejects the name does so before it routes the request, so it cannot answer 404.
        if (await _get(client, origin + _MISSING_PAGE, host))[0] != 400:
            return
        # An app may have an error page of its own. Its list of hosts then usually has one of these.
        others = [(await _get(client, origin + _MISSING_PAGE, other))[0] for other in ("localhost", "127.0.0.1")]
        if _DJANGOS_PAGE not in body and set(others) <= {400, None}:
            return
    raise Unhealthy(
        f"The app rejects its own host name, {host}, and answers every request with status 400. In Django's settings, "
        f'add it to ALLOWED_HOSTS, as in ALLOWED_HOSTS = ["{host}"], and publish again. Other frameworks call that '
        "list the trusted hosts."
    )


async def _get(client: httpx2.AsyncClient, url: str, host: str) -> tuple[int | None, str]:
    """Returns the status, if there is an answer, and the start of the body."""
    status, body = None, b""
    headers = {"host": host, "accept-encoding": "identity"}
    with suppress(httpx2.HTTPError, TimeoutError):
        async with asyncio.timeout(_REQUEST_SECONDS), client.stream("GET", url, headers=headers) as response:
            status = response.status_code
            async for chunk in response.aiter_raw():
                body += chunk[: _MAX_BODY_BYTES - len(body)]
    return status, body.decode(errors="replace")
