"""Limits how much work of one kind runs at once, and makes the rest wait for a turn."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from shiponce.orchestrator.fair_queue import FairQueue


def waiting_for_releases(limit: int) -> str:
    """Returns the log line of a release that has to wait for its turn."""
    return f"Waiting for another release to end: {limit} can start at once."


class Turn:
    """One piece of work's place in the queue, and then its right to run."""

    def __init__(self, tenant: str, on_change: Callable[[], None]) -> None:
        self.tenant = tenant
        self.granted = asyncio.Event()
        self.weight = 1.0
        self._on_change = on_change

    def set_weight(self, weight: float) -> None:
        """Sets how much the work counts against the limit: 1 in full, and 0 not at all. It keeps running either way."""
        self.weight = weight
        self._on_change()


class Turns:
    """A queue for `limit` turns. `FairQueue` decides the order.

    Work that lowers its weight makes room for more, but no turn is granted while `limit + max_extra` are held.
    """

    def __init__(self, limit: int, max_extra: int = 0) -> None:
        self.limit, self._max_extra = limit, max_extra
        self._waiting: FairQueue[Turn] = FairQueue()
        self._running: set[Turn] = set()

    @asynccontextmanager
    async def take(
        self, on_wait: Callable[[], None] = lambda: None, is_running: bool = False, tenant: str = ""
    ) -> AsyncIterator[Turn]:
        """Waits for a turn, and holds it until the block ends. `on_wait` is called first if none is free.

        Work that `is_running`, because an earlier orchestrator started it, is counted at once even above the limit.
        """
        turn = Turn(tenant, self._grant)
        try:
            if is_running:
                self._running.add(turn)
            else:
                self._waiting.add(turn, tenant)
                self._grant()
                if not turn.granted.is_set():
                    on_wait()
                    await turn.granted.wait()
            yield turn
        finally:
            if turn in self._running:
                self._running.remove(turn)
                self._waiting.move_to_back(tenant)
            else:
                self._waiting.remove(turn)
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self._has_room():
            turn = self._waiting.pop(self._slots_in_use())
            self._running.add(turn)
            turn.granted.set()

    def _slots_in_use(self) -> dict[str, float]:
        by_tenant: dict[str, float] = defaultdict(float)
        for turn in self._running:
            by_tenant[turn.tenant] += turn.weight
        return by_tenant

    def _has_room(self) -> bool:
        load = sum(turn.weight for turn in self._running)
        return load < self.limit and len(self._running) < self.limit + self._max_extra
