"""Removes the previews that have expired."""

from datetime import timedelta

import structlog

from shiponce.publish.claims.admission import Admission
from shiponce.publish.claims.plans import Request
from shiponce.publish.lifecycle import Operation
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import retention
from shiponce.publish.store.database import Database
from shiponce.rpc.errors import Refusal

log = structlog.get_logger()

SWEEP_SECONDS = 60
RETRY_SECONDS = 300
PREVIEWS_PER_SWEEP = 100


class PreviewExpiry(Periodic):
    """Starts a deployment for each expired preview, as a user who removes it would. Every replica does so."""

    def __init__(self, settings: PublishSettings, database: Database, admission: Admission) -> None:
        super().__init__("preview expiry", min(SWEEP_SECONDS, settings.preview_ttl_seconds / 2), self.sweep)
        self._database = database
        self._admission = admission
        self._age = timedelta(seconds=settings.preview_ttl_seconds)
        self._retry_after = min(timedelta(seconds=RETRY_SECONDS), self._age)

    async def sweep(self) -> None:
        expired = await self._database.run(
            retention.BEGIN_PREVIEW_REMOVALS, age=self._age, retry_after=self._retry_after, limit=PREVIEWS_PER_SWEEP
        )
        for preview in expired:
            request = Request(
                preview["project_id"],
                Operation.REMOVE_PREVIEW,
                preview_id=preview["deployment_id"],
                requested_by="expiry",
                credential="service",
            )
            try:
                await self._admission.admit(request)
            except Refusal as refusal:  # Usually the app is busy. A later sweep tries again.
                log.info("expired preview not removed yet", project_id=request.project_id, cause=refusal.message)
        if len(expired) == PREVIEWS_PER_SWEEP:
            self.run_soon()
