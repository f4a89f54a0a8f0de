"""Runs one statement for all the callers who arrived while the last one ran. A lone caller waits for nobody."""

import asyncio
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from sqlalchemy import ClauseElement

from shiponce.publish.store.database import Database, Row, Unavailable

Item = TypeVar("Item", bound=NamedTuple)
Waiting = tuple[Item, asyncio.Future[Row | None]]

MAX_ITEMS = 200
MAX_BYTES = 4 << 20


def as_columns(name: str, fields: tuple[str, ...], items: list[Item]) -> dict[str, list[object]]:
    """The arguments for `sql.rows(name, ...)`."""
    return {f"{name}_{field}": [item[index] for item in items] for index, field in enumerate(fields)}


class Batches(Generic[Item]):
    """For a statement that reads `sql.rows("each", ...)` and returns at most one row for each `n`."""

    def __init__(self, database: Database, statement: ClauseElement, size: Callable[[Item], int] = lambda _: 0) -> None:
        self._database, self._statement, self._size = database, statement, size
        self._waiting: asyncio.Queue[Waiting[Item]] = asyncio.Queue()

    async def submit(self, item: Item) -> Row | None:
        """The statement starts after this call does, so a read sees all that was committed before it."""
        answer: asyncio.Future[Row | None] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((item, answer))
        return await answer

    async def run(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            size = self._size(batch[0][0])
            while not self._waiting.empty() and len(batch) < MAX_ITEMS and size < MAX_BYTES:
                batch.append(self._waiting.get_nowait())
                size += self._size(batch[-1][0])
            await self._send([entry for entry in batch if not entry[1].done()])

    async def _send(self, batch: list[Waiting[Item]]) -> None:
        if not batch:
            return
        items = [item for item, _ in batch]
        try:
            rows = await self._database.run(self._statement, **as_columns("each", items[0]._fields, items))
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Unavailable):
                for entry in batch:  # one bad item must not fail the others
                    await self._send([entry])
                return
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
            return
        by_place = {row["n"]: row for row in rows}
        for place, (_, answer) in enumerate(batch, 1):
            if not answer.done():
                answer.set_result(by_place.get(place))
