"""The routes that stream server-sent events.

An event's id is its sequence in the log, so any console process can resume any stream from `Last-Event-ID`.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import structlog
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shiponce.client import AsyncClient, InvalidArgument, LogExpired, NotFound, OutOfRange, ShiponceError
from shiponce.console import api, error_responses, to_json
from shiponce.console.sessions import client_for

log = structlog.get_logger()

KEEP_ALIVE_SECONDS = 10


async def watch_deployment(request: Request) -> Response:
    """Sends a snapshot, then the log after `Last-Event-ID`. With `?once`, it stops at the snapshot's last event."""
    client, after = client_for(request), _last_event_id(request)
    snapshot = await client.get_deployment(request.path_params["deployment"])
    once = "once" in request.query_params

    async def messages() -> AsyncGenerator[bytes, None]:
        yield _encode_event("snapshot", to_json.deployment(snapshot))
        if snapshot.log_expired or (once and after == snapshot.last_sequence):
            return
        async with aclosing(client.watch_batches(snapshot.id, after_sequence=after)) as batches:
            async for events in batches:
                if events:
                    yield _encode_event("events", list(map(to_json.event, events)), events[-1].sequence)
                    if once and events[-1].sequence >= snapshot.last_sequence:
                        return

    return _EventStream(messages(), request.app.state.stopping)


async def watch_app(request: Request) -> Response:
    """Sends the app and its newest deployments, now and after each change.

    Each message has the complete state, so a page that misses one loses nothing.
    """
    client, project_id = client_for(request), request.path_params["project"]
    first = await _overview(client, project_id)

    async def messages() -> AsyncGenerator[bytes, None]:
        sent = first
        yield _encode_event("app", sent, _sequence(sent))
        if "once" in request.query_params:
            return
        # The log of a deleted app may be gone. The stream then ends and the page reconnects, so it still gets changes.
        with suppress(LogExpired, OutOfRange):
            async with aclosing(client.watch_app(project_id, after_sequence=_sequence(sent))) as events:
                async for event in events:
                    if event.sequence > _sequence(sent) and (latest := await _overview(client, project_id)) != sent:
                        sent = latest
                        yield _encode_event("app", sent, _sequence(sent))

    return _EventStream(messages(), request.app.state.stopping)


async def _overview(client: AsyncClient, project_id: str) -> to_json.Json:
    try:
        # The app is read first. The history is then at least as new as the app's sequence, so any change that the
        # history lacks has a higher sequence, and causes another message.
        return {"app": to_json.app(await client.get_app(project_id))} | await api.history_page(client, project_id)
    except NotFound:
        return {"app": None, "deployments": [], "nextPageToken": ""}


def _sequence(overview: to_json.Json) -> int:
    return int(overview["app"]["lastSequence"]) if overview["app"] else 0


def _last_event_id(request: Request) -> int:
    text = request.headers.get("last-event-id") or "0"
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InvalidArgument("Last-Event-ID must be the sequence of the last event that you applied, or 0.")
    return int(text)


def _encode_event(name: str, data: object, sequence: int | None = None) -> bytes:
    id_line = "" if sequence is None else f"id: {sequence}\n"
    return f"event: {name}\n{id_line}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


class _EventStream(Response):
    """Sends messages until they end, the browser disconnects or the console stops.

    The next message is fetched only after the last one was written, so a slow browser does not fill the memory.
    """

    def __init__(self, messages: AsyncGenerator[bytes, None], stopping: asyncio.Event) -> None:
        self._messages, self._stopping = messages, stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": bool(body)})

        async def send_messages() -> None:
            try:
                async with aclosing(self._messages):
                    async for message in self._messages:
                        await write(message)
            except ShiponceError as error:
                await write(_encode_event("problem", error_responses.describe(error)))
            except Exception:
                log.exception("event stream failed", path=scope["path"])
                await write(_encode_event("problem", error_responses.describe(error_responses.console_bug())))

        async def send_keep_alives() -> None:
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                await write(b":\n\n")

        async def wait_for_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        # The second header stops nginx from buffering the events.
        headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async with asyncio.TaskGroup() as group:
            coroutines = (send_messages(), send_keep_alives(), wait_for_disconnect(), self._stopping.wait())
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
        await write(b"")
