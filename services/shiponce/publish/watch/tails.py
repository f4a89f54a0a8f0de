"""Serves logs to watchers. All watchers of one log share a tail of it, and so share its reads.

A watcher is only a position: it takes the next page when gRPC has taken the last, so a slow one holds nothing.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable

import grpc
from sqlalchemy import ClauseElement

from shiponce.publish.store.batches import Batches
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.expressions import columns
from shiponce.publish.store.reads import READ_BYTES, Place
from shiponce.publish.watch.pages import PAGE_BYTES, Page, Reading
from shiponce.rpc.errors import Refusal

TAIL_BYTES = 1 << 20
TAIL_PAGES = 2048


class Tail:
    def __init__(self) -> None:
        self.watchers = 0
        self.reading = asyncio.Lock()
        self.changed = asyncio.Event()
        self.forget()

    def forget(self) -> None:
        self._pages: dict[int, Page] = {}  # by `after`, oldest first
        self._bytes = 0
        self.head = -1  # the last sequence that was read or written here
        self.ended = False
        # How often it was said to have changed, and how many of those times a read has covered since.
        self.doubts, self.doubts_settled = 1, 0

    def learn(self, reading: Reading) -> None:
        while self._pages and (self._bytes > TAIL_BYTES or len(self._pages) > TAIL_PAGES):
            self._bytes -= len(self._pages.pop(next(iter(self._pages))).payload)
        for page in reading.pages:
            if page.after not in self._pages:
                self._pages[page.after] = page
                self._bytes += len(page.payload)
        if reading.head > self.head:
            self.head, self.ended = reading.head, reading.ended

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def next_page(self, after: int) -> Page | None:
        """Joins small pages, so that a watcher that has fallen behind catches up in fewer messages."""
        page = self._pages.get(after)
        if page is None or page.last not in self._pages:
            return page
        parts, size = [page.payload], len(page.payload)
        while (following := self._pages.get(page.last)) and (size := size + len(following.payload)) <= PAGE_BYTES:
            page = following
            parts.append(page.payload)
        return Page(after, page.last, b"".join(parts), page.final)

    def must_read(self, after: int) -> bool:
        if after in self._pages:
            return False
        return after != self.head or (not self.ended and self.doubts_settled < self.doubts)


class Feed:
    """The watched logs of one kind: those of deployments, or those of apps."""

    def __init__(
        self,
        database: Database,
        log: ClauseElement,
        to_pages: Callable[[str, int, list[Row]], Reading],
        heads: ClauseElement,
        max_watchers: int,
    ) -> None:
        self._database, self._to_pages, self._heads, self._max_watchers = database, to_pages, heads, max_watchers
        self.reads: Batches[Place] = Batches(database, log, size=lambda _: READ_BYTES // 4)
        self._tails: dict[str, Tail] = {}
        self._closed = False
        self.watchers = 0

    async def follow(self, key: str, after: int) -> AsyncGenerator[bytes, None]:
        """Serialised responses, until the log's end. An empty one is a keep-alive."""
        if self.watchers >= self._max_watchers:
            message = f"This replica serves its limit of {self._max_watchers} watchers. Try another, or again later."
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        tail = self._tails.get(key) or self._tails.setdefault(key, Tail())
        tail.watchers += 1
        self.watchers += 1
        told = False  # whether anything was sent since the last wake
        try:
            while not self._closed:
                if page := tail.next_page(after):
                    yield page.payload
                    if page.final:
                        return
                    after, told = page.last, True
                elif tail.must_read(after):
                    await self._catch_up(key, tail, after)
                elif tail.ended:
                    return
                elif not told:
                    yield b""
                    told = True
                else:
                    await tail.changed.wait()
                    told = False
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "This replica is shutting down. Watch again to go on.")
        finally:
            self.watchers -= 1
            tail.watchers -= 1
            if not tail.watchers:
                del self._tails[key]

    async def _catch_up(self, key: str, tail: Tail, after: int) -> None:
        async with tail.reading:
            if not tail.must_read(after):
                return
            head, doubts = tail.head, tail.doubts
            reading = self._to_pages(key, after, await self.reads.submit(Place(key, min(after, 2**63 - 1))))
            if reading.head < head:  # the database has lost commits, and it alone is the truth
                tail.forget()
            else:
                tail.doubts_settled = doubts
            tail.learn(reading)
            if 0 <= head != tail.head:
                tail.wake()
            if after > reading.head:
                message = f"after_sequence is {after}, but the log ends at {reading.head}. Watch again from 0."
                raise Refusal(grpc.StatusCode.OUT_OF_RANGE, message)

    def changed(self, key: str, written: Callable[[], Reading] | None = None) -> None:
        """A log has grown. Its writer can spare the watchers a read by saying what it wrote."""
        if tail := self._tails.get(key):
            if written:
                tail.learn(written())
            else:
                tail.doubts += 1
            tail.wake()

    async def poll(self) -> None:
        """Finds, in one statement, whatever no notification told of."""
        if known := {key: tail.head for key, tail in self._tails.items()}:
            for key, head in await self._database.run(self._heads, **columns([Place(*one) for one in known.items()])):
                if (tail := self._tails.get(key)) and not known[key] <= head <= tail.head:
                    self.changed(key)

    async def keep_alive(self) -> None:
        for tail in self._tails.values():
            tail.wake()

    async def close(self) -> None:
        self._closed = True
        await self.keep_alive()
