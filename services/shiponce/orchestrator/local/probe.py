"""Sends one request to a live server's `health_path`."""

import asyncio
import errno
import ssl
from contextlib import suppress

import httpx2

# A probe's time is counted in this many steps. A stall of the orchestrator or its host, however long, uses up only one
# of them, so the app still gets its time to answer afterwards.
_STEPS = 10
# These errors mean that the orchestrator could not send the request, which says nothing about the app.
_OWN_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL)
# The requests are plain HTTP. Without this, each client would spend time on making a context of its own.
_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def find_problem(url: str, host: str, seconds: float) -> str | None:
    """Returns None if the server is healthy, or else words such as "answered with status 500".

    Raises OSError if the request could not be sent.
    """
    statuses: list[int] = []
    request = asyncio.create_task(_get(url, host, statuses))
    try:
        for _ in range(_STEPS):
            if (await asyncio.wait([request], timeout=seconds / _STEPS))[0]:
                request.result()
                break
        else:
            if not statuses:
                return f"gave no answer within {seconds:g} seconds"
    except httpx2.HTTPError as error:
        _raise_own_error(error)
        return "could not be reached"
    finally:
        request.cancel()
        await asyncio.gather(request, return_exceptions=True)
    return None if statuses[0] < 400 else f"answered with status {statuses[0]}"


async def _get(url: str, host: str, statuses: list[int]) -> None:
    headers = {"host": host, "user-agent": "shiponce-probe", "connection": "close"}
    async with (
        httpx2.AsyncClient(trust_env=False, verify=_UNUSED_TLS, timeout=None) as client,
        client.stream("GET", url, headers=headers) as response,
    ):
        statuses.append(response.status_code)
        # The body is read, because disconnecting early would put an error in the app's output. It may be endless.
        size = 0
        with suppress(httpx2.HTTPError):
            async for chunk in response.aiter_raw():
                if (size := size + len(chunk)) > 1 << 20:
                    break


def _raise_own_error(error: BaseException | None) -> None:
    while error:
        if isinstance(error, OSError) and error.errno in _OWN_ERRORS:
            raise OSError(error.errno, error.strerror)
        error = error.__cause__ or error.__context__
