"""Finds out why a new release answers its health check with status 400.

An API whose `/` answers 400 is healthy. An app that rejects its own host name, as Django does if the name is not in
ALLOWED_HOSTS, gives the same status, but would refuse every visitor.
"""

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
    if not await _rejects_host(client, origin, path, host):
        return
    raise Unhealthy(
        f"The app rejects its own host name, {host}, and answers every request with status 400. In Django's settings, "
        f'add it to ALLOWED_HOSTS, as in ALLOWED_HOSTS = ["{host}"], and publish again. Other frameworks call that '
        "list the trusted hosts."
    )


async def _rejects_host(client: httpx2.AsyncClient, origin: str, path: str, host: str) -> bool:
    _, body = await get(client, origin + path, host)
    if _NAMES_THE_HOST.search(body):
        return True
    # An app that rejects the name does so before it routes the request, so even a missing page gets 400.
    status, _ = await get(client, origin + _MISSING_PAGE, host)
    if status != 400:
        return False
    # An error page of the app's own gives no reason either. The name is the cause if another name gets past the
    # check, and most lists of allowed hosts have one of these.
    answers = [await get(client, origin + _MISSING_PAGE, other) for other in ("localhost", "127.0.0.1")]
    accepts_another_name = any(status not in (400, None) for status, _ in answers)
    return _DJANGOS_PAGE in body or accepts_another_name


async def get(client: httpx2.AsyncClient, url: str, host: str) -> tuple[int | None, str]:
    """Returns the status, if there is an answer, and the start of the body."""
    status, body = None, b""
    headers = {"host": host, "accept-encoding": "identity"}
    with suppress(httpx2.HTTPError, TimeoutError):
        async with asyncio.timeout(_REQUEST_SECONDS), client.stream("GET", url, headers=headers) as response:
            status = response.status_code
            async for chunk in response.aiter_raw():
                body += chunk[: _MAX_BODY_BYTES - len(body)]
    return status, body.decode(errors="replace")
