"""Reads a .env file for a page, so that the console and the command line read one in the same way."""

import asyncio
import io

from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce import envfile
from shiponce.client import LimitExceeded, safe_text
from shiponce.console import bodies
from shiponce.console.sessions import token_scope


async def parse(request: Request) -> JSONResponse:
    """Returns the file's variables to its sender. Nothing is stored."""
    await token_scope(request)
    name = safe_text(request.query_params.get("name", "The file"))[:255]
    try:
        content = await bodies.read_bytes(request, envfile.MAX_BYTES)
    except LimitExceeded:
        raise LimitExceeded(f"{name} is larger than 1 MiB, which is more than an app's variables can hold.") from None
    values, left_out = await asyncio.to_thread(envfile.importable, io.BytesIO(content), name)
    return JSONResponse({"values": values, "leftOut": left_out})
