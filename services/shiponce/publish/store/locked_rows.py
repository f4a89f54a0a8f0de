"""Waits for a row that another session has locked, without using up the replica's connections."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from shiponce.publish.backoff import backoff
from shiponce.publish.store.connections import DatabaseUnavailable, RowLocked

Result = TypeVar("Result")

# How long a caller waits for a row that another session has locked.
LOCKED_SECONDS = 10


@dataclass
class _Writers:
    """The callers in this replica who want to write one row."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    count: int = 0
    row_is_locked: bool = False  # What the latest try found.


class RowWriters:
    """Lets the writers of one row take turns, as the database would. If it is locked, they use one connection."""

    def __init__(self) -> None:
        self._by_row: dict[Hashable, _Writers] = {}

    async def write(self, row_key: Hashable, try_once: Callable[[], Awaitable[Result]]) -> Result:
        """Calls `try_once` until it no longer raises RowLocked, for LOCKED_SECONDS at most."""
        writers = self._by_row.setdefault(row_key, _Writers())
        writers.count += 1
        try:
            return await _write_in_turn(writers, try_once)
        finally:
            writers.count -= 1
            if not writers.count:
                del self._by_row[row_key]


async def _write_in_turn(writers: _Writers, try_once: Callable[[], Awaitable[Result]]) -> Result:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + LOCKED_SECONDS
    try:
        async with asyncio.timeout_at(deadline):
            await writers.turn.acquire()
    except TimeoutError as error:
        raise (RowLocked if writers.row_is_locked else DatabaseUnavailable)(error) from error

    waits = backoff(longest=0.5)
    try:
        while True:
            try:
                result = await try_once()
            except RowLocked:
                writers.row_is_locked = True
                if loop.time() > deadline:
                    raise
                await asyncio.sleep(next(waits))
            else:
                writers.row_is_locked = False
                return result
    finally:
        writers.turn.release()
