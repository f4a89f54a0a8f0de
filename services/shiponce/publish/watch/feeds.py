"""Streams logs to watchers.

A watcher is only a position in a log. It takes the next page once gRPC has sent the previous one, so nothing queues up
for a slow watcher.
"""

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

import grpc

from shiponce.publish.store import logs
from shiponce.publish.store.batches import Batcher
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.logs import LogPosition
from shiponce.publish.store.statements import Statement, as_arrays
from shiponce.publish.watch import pages
from shiponce.publish.watch.pages import Excerpt
from shiponce.publish.watch.tails import PageCache, Tail
from shiponce.rpc.errors import Refusal

KEEP_ALIVE = b""  # A serialised response with no events.
_LARGEST_BIGINT = 2**63 - 1


class LogKind(NamedTuple):
    """How to read one kind of log."""

    read_events: Statement
    read_moved_heads: Statement
    to_excerpt: Callable[[str, int, list[Row]], Excerpt]


DEPLOYMENT_LOGS = LogKind(logs.DEPLOYMENT_EVENTS, logs.MOVED_DEPLOYMENT_HEADS, pages.from_deployment_rows)
APP_LOGS = LogKind(logs.APP_EVENTS, logs.MOVED_APP_HEADS, pages.from_app_rows)


class Feed:
    """Serves all the watched logs of one kind: those of deployments, or those of apps."""

    def __init__(self, database: Database, kind: LogKind, cache: PageCache, max_watchers: int) -> None:
        self._database = database
        self._kind = kind
        self._cache = cache
        self._max_watchers = max_watchers
        self._tails: dict[str, Tail] = {}  # A log has a tail only while it is watched.
        self._is_closed = False
        self.watchers = 0
        # Most reads return far less than the most that they may, so each counts for a quarter of that in a batch.
        self.reads: Batcher[LogPosition] = Batcher(database, kind.read_events, size_of=lambda _: logs.READ_BYTES // 4)

    async def watch(self, log_id: str, after: int) -> AsyncGenerator[bytes, None]:
        """Yields serialised responses with the events that follow `after`, until the log ends."""
        tail = self._add_watcher(log_id)
        sent_since_waking = False
        try:
            while not self._is_closed:
                if page := tail.next_page(after):
                    yield page.payload
                    if page.is_final:
                        return
                    after = page.last
                    sent_since_waking = True
                elif tail.needs_read(after):
                    await self._read(log_id, tail, after)
                elif tail.has_ended:
                    return
                elif not sent_since_waking:
                    yield KEEP_ALIVE
                    sent_since_waking = True
                else:
                    await tail.wait()
                    sent_since_waking = False
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "This replica is shutting down. Watch again to go on.")
        finally:
            self._remove_watcher(log_id, tail)

    def log_grew(self, log_id: str, get_written: Callable[[], Excerpt] | None = None) -> None:
        """The log's own writer passes `get_written`, which saves a read. It is called only if the log is watched."""
        if tail := self._tails.get(log_id):
            if get_written:
                tail.add(get_written())
            else:
                tail.hints += 1
            tail.wake()

    async def poll(self) -> None:
        """Finds, in one statement, the watched logs that have changed without a notification reaching us."""
        heads_before = {log_id: tail.head for log_id, tail in self._tails.items()}
        if not heads_before:
            return
        positions = [LogPosition(log_id, head) for log_id, head in heads_before.items()]
        for row in await self._database.run(self._kind.read_moved_heads, **as_arrays(positions)):
            log_id = row["log_id"]
            tail = self._tails.get(log_id)
            # The tail may have caught up while the statement ran. A head that went back means a restored database.
            if tail and (row["head"] > tail.head or row["head"] < heads_before[log_id]):
                self.log_grew(log_id)

    def wake_all(self) -> None:
        """Each watcher that has nothing new to send then sends a keep-alive."""
        for tail in self._tails.values():
            tail.wake()

    def close(self) -> None:
        """Ends every stream with UNAVAILABLE, so that its client reconnects to another replica."""
        self._is_closed = True
        self.wake_all()

    def _add_watcher(self, log_id: str) -> Tail:
        if self.watchers >= self._max_watchers:
            message = f"This replica serves its limit of {self._max_watchers} watchers. Try another, or again later."
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        if log_id not in self._tails:
            self._tails[log_id] = Tail(self._cache)
        tail = self._tails[log_id]
        tail.watchers += 1
        self.watchers += 1
        return tail

    def _remove_watcher(self, log_id: str, tail: Tail) -> None:
        self.watchers -= 1
        tail.watchers -= 1
        if not tail.watchers:
            tail.drop_pages()
            del self._tails[log_id]

    async def _read(self, log_id: str, tail: Tail, after: int) -> None:
        async with tail.read_lock:
            if not tail.needs_read(after):  # Another watcher has read these events while this one waited.
                return
            head_before, hints_before = tail.head, tail.hints
            rows = await self.reads.submit(LogPosition(log_id, min(after, _LARGEST_BIGINT)))
            excerpt = self._kind.to_excerpt(log_id, after, rows)
            if excerpt.head < head_before:
                tail.reset()  # The database has lost commits, as in a restore, so the pages in memory may be wrong.
            else:
                tail.hints_covered = hints_before
            tail.add(excerpt)
            if head_before >= 0 and tail.head != head_before:
                tail.wake()  # Other watchers may be waiting at the old head.
            if after > excerpt.head:
                message = f"after_sequence is {after}, but the log ends at {excerpt.head}. Watch again from 0."
                raise Refusal(grpc.StatusCode.OUT_OF_RANGE, message)
