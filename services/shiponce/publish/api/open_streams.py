"""Ends a streaming call when its credential expires, or loses its access."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shiponce.publish.api.callers import Caller
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Row
from shiponce.rpc.errors import Refusal, token_expired


@dataclass(eq=False)
class _Stream:
    caller: Caller
    project_id: str | None  # The project that it watches. An upload has none.
    check_access: Callable[[], Awaitable[object]]  # It raises a Refusal if the call would no longer be allowed.
    deadline: asyncio.Timeout
    refusal: Refusal | None = None


class OpenStreams:
    """Tracks the streaming calls that use a key or a project token, so that a revocation can end them."""

    def __init__(self) -> None:
        self._streams: set[_Stream] = set()

    async def run(
        self,
        caller: Caller,
        project_id: str | None,
        check_access: Callable[[], Awaitable[object]],
        work: Awaitable[object],
    ) -> object:
        """Awaits `work`. Cancels it, and raises a Refusal, if the credential expires or loses its access first."""
        stream = _Stream(
            caller, project_id, check_access, asyncio.timeout(caller.expiry - time.time() if caller.expiry else None)
        )
        try:
            async with stream.deadline:
                self._streams.add(stream)
                return await work
        except TimeoutError:
            if stream.deadline.expired():
                raise stream.refusal or token_expired() from None
            raise
        finally:
            self._streams.discard(stream)

    async def check_again(self, revocations: list[Row]) -> None:
        """Checks the access of the streams that these revocations may touch, and ends those that have lost it."""
        if not revocations:
            return
        key_ids = {row["key_id"] for row in revocations}
        purged_projects = {row["project_id"] for row in revocations if row["token_generation"]}
        moves = {(row["project_id"], row["tenant"]) for row in revocations if row["tenant"]}
        for stream in list(self._streams):
            caller = stream.caller
            has_moved = (stream.project_id, caller.tenant) in moves
            if caller.credential in key_ids or caller.project_id in purged_projects or has_moved:
                await self._check(stream)

    async def _check(self, stream: _Stream) -> None:
        try:
            await stream.check_access()
        except DatabaseUnavailable:
            raise  # This says nothing about the credential. The next refresh tries again.
        except Refusal as refusal:
            if stream in self._streams and not stream.deadline.expired():
                stream.refusal = refusal
                stream.deadline.reschedule(0)
