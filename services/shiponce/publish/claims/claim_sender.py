"""Keeps a tenant that is at one of its limits from slowing the claims of others.

Claim attempts are sent in batches. The database refuses one that is over a limit by failing the whole statement, and
every other attempt in that batch must then be sent again by itself.
"""

import time

from shiponce.publish.store.batches import Batcher
from shiponce.publish.store.claims import Attempt
from shiponce.publish.store.database import Row
from shiponce.publish.store.refusals import UNASSIGNED_PREFIX, OverLimit

# After a refusal, an account's attempts are sent outside the batches for up to this long.
UNBATCHED_SECONDS = 60


class ClaimSender:
    """Sends attempts in batches, except those of an account that has lately been refused."""

    def __init__(self, batcher: Batcher[Attempt]) -> None:
        self._batcher = batcher
        self._refused_accounts: set[str] = set()
        self._forget_time = 0.0

    async def send(self, attempt: Attempt, tenant: str | None) -> list[Row]:
        account = tenant or UNASSIGNED_PREFIX + attempt.project_id
        if self._refused_accounts and time.monotonic() > self._forget_time:
            self._refused_accounts.clear()
        try:
            if account in self._refused_accounts:
                return await self._batcher.submit_alone(attempt)
            return await self._batcher.submit(attempt)
        except OverLimit:
            if not self._refused_accounts:
                self._forget_time = time.monotonic() + UNBATCHED_SECONDS
            self._refused_accounts.add(account)
            raise
