"""Runs one statement for all the callers who arrived while the last one ran. A lone caller waits for nobody."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from sqlalchemy import ClauseElement

from shiponce.publish.store.database import Database, Row, Unavailable
from shiponce.publish.store.expressions import columns

Item = TypeVar("Item", bound=NamedTuple)
Waiting = tuple[Item, asyncio.Future[list[Row]]]

MAX_ITEMS = 200
MAX_BYTES = 4 << 20
# A round trip costs far more than a row, so while there is a crowd, the next statement waits until either limit.
GATHER_SECONDS = 0.01
GATHER_ITEMS = 16


class Batches(Generic[Item]):
    """For a statement that reads its items through `sql.each`, and marks each row that it returns with an `n`."""

    def __init__(
        self,
        database: Database,
        statement: ClauseElement,
        size: Callable[[Item], int] = lambda _: 0,
        unheard: Callable[[], None] = lambda: None,
    ) -> None:
        """`unheard` is called after a statement whose reply was lost, or one of whose callers had left."""
        self._database, self._statement, self._size, self._unheard = database, statement, size, unheard
        self._waiting: asyncio.Queue[Waiting[Item]] = asyncio.Queue()
        self._gathered = asyncio.Event()

    async def submit(self, item: Item) -> list[Row]:
        """The statement starts after this call does, so a read sees all that was committed before it."""
        answer: asyncio.Future[list[Row]] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((item, answer))
        if self._waiting.qsize() >= GATHER_ITEMS:
            self._gathered.set()
        return await answer

    async def run(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            size = self._size(batch[0][0])
            while not self._waiting.empty() and len(batch) < MAX_ITEMS and size < MAX_BYTES:
                batch.append(self._waiting.get_nowait())
                size += self._size(batch[-1][0])
            await self._send([entry for entry in batch if not entry[1].done()])
            if len(batch) + self._waiting.qsize() > 1 and size < MAX_BYTES:
                await self._gather()

    async def _gather(self) -> None:
        if self._waiting.qsize() < GATHER_ITEMS:
            self._gathered.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_SECONDS):
                    await self._gathered.wait()

    async def _send(self, batch: list[Waiting[Item]]) -> None:
        if not batch:
            return
        items = [item for item, _ in batch]
        try:
            rows = await self._database.run(self._statement, **columns(items))
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Unavailable):
                for entry in batch:  # one bad item must not fail the others
                    await self._send([entry])
                return
            self._unheard()
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
            return
        found: list[list[Row]] = [[] for _ in batch]
        for row in rows:
            found[row["n"] - 1].append(row)
        for (_, answer), own in zip(batch, found, strict=True):
            if answer.done():
                self._unheard()
            else:
                answer.set_result(own)
