"""Limits the uploads that each account (a tenant, or an app that has none) has in progress, across replicas."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from shiponce.publish.api.callers import Caller
from shiponce.publish.api.credential_cache import CredentialCache
from shiponce.publish.periodic import Periodic
from shiponce.publish.store import uploads
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database

# A slot that is not renewed, as after a crash, is free again after this long.
LEASE = timedelta(seconds=30)
RENEW_SECONDS = 10


class UploadSlots(Periodic):
    """Holds a row in the database for each upload, and renews those rows."""

    def __init__(self, database: Database, credentials: CredentialCache) -> None:
        super().__init__("upload slots", RENEW_SECONDS, self._renew)
        self._database = database
        self._credentials = credentials
        self._held: set[str] = set()

    @asynccontextmanager
    async def slot_for(self, caller: Caller) -> AsyncIterator[None]:
        """Raises a Refusal if the caller's account has no slot free. A service token has no account."""
        if not (self._credentials.uploads_are_limited and (caller.project_id or caller.tenant)):
            yield
            return
        slot_id = secrets.token_hex(12)
        self._held.add(slot_id)
        try:
            await self._database.run(uploads.TAKE_SLOT, slot_id=slot_id, lease=LEASE, **uploader(caller))
            yield
        finally:
            self._held.remove(slot_id)
            with suppress(DatabaseUnavailable):  # The slot is then freed when its lease expires.
                await self._database.run(uploads.FREE_SLOT, slot_id=slot_id)

    async def _renew(self) -> None:
        if self._held:
            await self._database.run(uploads.RENEW_SLOTS, slot_ids=list(self._held), lease=LEASE)


def uploader(caller: Caller) -> dict[str, str | None]:
    """The parameters from which a statement finds the caller's account."""
    return {"uploading_project": caller.project_id, "uploading_tenant": caller.tenant}
