"""Lets many callers share one statement, because a round trip to the database costs far more than a row."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from shiponce.publish.store.connections import DatabaseUnavailable, RowLocked
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.statements import Statement, as_arrays

Item = TypeVar("Item", bound=NamedTuple)

MAX_ITEMS = 200
MAX_BYTES = 4 << 20
# While there are several callers, the next statement waits until this many have come, but no longer than this.
GATHER_ITEMS = 16
GATHER_SECONDS = 0.01


class _SendAlone(Exception):
    """The batch has failed and changed nothing, because of one item that is bad or whose row is locked."""


@dataclass(slots=True)
class _Submission(Generic[Item]):
    item: Item
    rows: asyncio.Future[list[Row]]  # It is cancelled if the caller stops waiting.


class Batcher(Generic[Item]):
    """Runs one statement for all the items that arrived while the previous one ran. A lone item is sent at once.

    The statement takes one array for each field of the items. Each row that it returns has the column `n`, which says
    whose it is.
    """

    def __init__(
        self,
        database: Database,
        statement: Statement,
        size_of: Callable[[Item], int] = lambda _: 0,
        on_unseen_result: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_unseen_result` is called if an item may have been applied without its caller learning of it.

        That happens when the database's reply is lost, or when the caller stops waiting for it.
        """
        self._database = database
        self._statement = statement
        self._size_of = size_of
        self._on_unseen_result = on_unseen_result
        self._queue: asyncio.Queue[_Submission[Item]] = asyncio.Queue()
        self._enough_gathered = asyncio.Event()

    async def submit(self, item: Item) -> list[Row]:
        """Returns the item's rows. The statement starts after this call does, so it sees all earlier commits."""
        submission = _Submission(item, asyncio.get_running_loop().create_future())
        self._queue.put_nowait(submission)
        if self._queue.qsize() >= GATHER_ITEMS:
            self._enough_gathered.set()
        try:
            return await submission.rows
        except _SendAlone:
            pass
        # Each caller now sends its own item, so that only the one at fault waits or fails. Later batches go on.
        return await self.submit_alone(item)

    async def submit_alone(self, item: Item) -> list[Row]:
        """Like `submit`, for an item that may well fail the statement, and so must not share it with others."""
        try:
            return await self._database.run(self._statement, **as_arrays([item]))
        except BaseException:
            self._on_unseen_result()
            raise

    async def run(self) -> None:
        """Sends batches, one at a time, until it is cancelled."""
        while True:
            batch = [await self._queue.get()]
            size = self._size_of(batch[0].item)
            while not self._queue.empty() and len(batch) < MAX_ITEMS and size < MAX_BYTES:
                batch.append(self._queue.get_nowait())
                size += self._size_of(batch[-1].item)
            if still_awaited := [submission for submission in batch if not submission.rows.cancelled()]:
                await self._send(still_awaited)
            has_several_callers = len(batch) + self._queue.qsize() > 1
            if has_several_callers and size < MAX_BYTES:
                await self._gather()

    async def _gather(self) -> None:
        if self._queue.qsize() < GATHER_ITEMS:
            self._enough_gathered.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_SECONDS):
                    await self._enough_gathered.wait()

    async def _send(self, batch: list[_Submission[Item]]) -> None:
        rows_by_item: list[list[Row]] = [[] for _ in batch]
        try:
            for row in await self._database.run_once(self._statement, **as_arrays([one.item for one in batch])):
                rows_by_item[row["n"] - 1].append(row)
        except Exception as error:
            self._fail(batch, error)
            return
        for submission, rows in zip(batch, rows_by_item, strict=True):
            if submission.rows.cancelled():
                self._on_unseen_result()
            else:
                submission.rows.set_result(rows)

    def _fail(self, batch: list[_Submission[Item]], error: Exception) -> None:
        reply_was_lost = isinstance(error, DatabaseUnavailable) and not isinstance(error, RowLocked)
        if reply_was_lost:
            self._on_unseen_result()
        for submission in batch:
            if not submission.rows.cancelled():
                submission.rows.set_exception(error if reply_was_lost else _SendAlone())
