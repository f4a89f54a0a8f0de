"""Keeps some pages of each watched log in memory, so that its watchers share their reads."""

import asyncio
from collections import OrderedDict

from shiponce.publish.watch.pages import PAGE_BYTES, Excerpt, Page

TAIL_BYTES = 1 << 20
# What Python needs to hold a page beside its payload. For a page of one short line, this is most of its size.
PAGE_OVERHEAD_BYTES = 300


class PageCache:
    """Limits the memory that all tails use together. A watcher whose pages were dropped reads them again."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._sizes: OrderedDict[Tail, int] = OrderedDict()  # The tail that was used longest ago is first.
        self.total_bytes = 0

    def mark_used(self, tail: "Tail") -> None:
        self._sizes.move_to_end(tail)

    def make_room_for(self, tail: "Tail") -> None:
        """Records the tail's new size, and drops the pages of other tails until the total is within the limit.

        The tail keeps its own pages even if they alone are over the limit, so that its watcher makes progress.
        """
        self.forget(tail)
        self.total_bytes += tail.cached_bytes
        while self.total_bytes > self._max_bytes and self._sizes:
            next(iter(self._sizes)).drop_pages()
        self._sizes[tail] = tail.cached_bytes

    def forget(self, tail: "Tail") -> None:
        self.total_bytes -= self._sizes.pop(tail, 0)


class Tail:
    """What this replica knows of one log: some of its pages, where it ends, and whether it may have grown since."""

    def __init__(self, cache: PageCache) -> None:
        self._cache = cache
        self.watchers = 0
        self.read_lock = asyncio.Lock()  # One watcher reads the database at a time, and the others use its pages.
        self._woken = asyncio.Event()
        self._pages: dict[int, Page] = {}  # The key is the page's `after`. The page that was added first is first.
        self.cached_bytes = 0
        self.head = -1  # The last sequence number that was read or written here, or -1 before the first read.
        self.has_ended = False
        # The number of hints that the log has grown, and how many had come when the latest read began. They are
        # counted, and not just flagged, so that a hint that comes during a read leads to another read.
        self.hints = 1
        self.hints_covered = 0

    def add(self, excerpt: Excerpt) -> None:
        # Pages are dropped before the new ones are added, so this call cannot drop what its watcher has just read.
        while self.cached_bytes > TAIL_BYTES:
            oldest = self._pages.pop(next(iter(self._pages)))
            self.cached_bytes -= len(oldest.payload) + PAGE_OVERHEAD_BYTES
        for page in excerpt.pages:
            if page.after not in self._pages:
                self._pages[page.after] = page
                self.cached_bytes += len(page.payload) + PAGE_OVERHEAD_BYTES
        self._cache.make_room_for(self)
        if excerpt.head > self.head:
            self.head = excerpt.head
            self.has_ended = excerpt.has_ended

    def drop_pages(self) -> None:
        self._pages.clear()
        self.cached_bytes = 0
        self._cache.forget(self)

    def reset(self) -> None:
        """Forgets everything about the log, so that it is read again."""
        self.drop_pages()
        self.head = -1
        self.has_ended = False
        self.hints += 1

    def next_page(self, after: int) -> Page | None:
        """Small pages are joined, so that a watcher that has fallen behind catches up in fewer messages."""
        page = self._pages.get(after)
        if page is None:
            return None
        self._cache.mark_used(self)
        if page.last not in self._pages:
            return page
        payloads = [page.payload]
        size = len(page.payload)
        while (following := self._pages.get(page.last)) and size + len(following.payload) <= PAGE_BYTES:
            page = following
            payloads.append(page.payload)
            size += len(page.payload)
        return Page(after, page.last, b"".join(payloads), page.is_final)

    def needs_read(self, after: int) -> bool:
        """Whether the database may have events for a watcher at this position that are not in memory."""
        if after in self._pages:
            return False
        if after != self.head:
            return True
        return not self.has_ended and self.hints_covered < self.hints

    async def wait(self) -> None:
        """Returns at the next call of `wake`."""
        await self._woken.wait()

    def wake(self) -> None:
        self._woken.set()
        self._woken = asyncio.Event()
