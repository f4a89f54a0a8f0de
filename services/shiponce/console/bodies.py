"""Reads request bodies, with limits on their size and on how long the sender may stay idle."""

import asyncio
from collections.abc import AsyncIterator
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from shiponce.client import InvalidArgument, LimitExceeded

IDLE_SECONDS = 60
MAX_JSON_BYTES = 64 * 1024


class Body(BaseModel):
    """The base class of JSON request bodies. Field names are in camelCase, and unknown fields are refused."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)


B = TypeVar("B", bound=Body)


async def chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """Yields the body as it arrives. Raises if it exceeds `max_bytes`, or if nothing arrives for `IDLE_SECONDS`."""
    too_large = LimitExceeded(f"The request is larger than {max_bytes:,} bytes. Leave out generated files.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    stream, size = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                chunk = await anext(stream, b"")
        except TimeoutError:
            raise InvalidArgument(f"The request sent nothing for {IDLE_SECONDS} seconds. Send it again.") from None
        if not chunk:
            return
        if (size := size + len(chunk)) > max_bytes:
            raise too_large
        yield chunk


async def read_bytes(request: Request, max_bytes: int) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, max_bytes)])


async def read(request: Request, model: type[B], max_bytes: int = MAX_JSON_BYTES) -> B:
    return parse(await read_bytes(request, max_bytes) or b"{}", model)


def parse(text: bytes, model: type[B]) -> B:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))[:100] or "The body"
        raise InvalidArgument(f"{field}: {problem['msg']}. Correct the request.") from None
