"""Delivers each state change to the operator's address, at least once, signed as Standard Webhooks."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import httpx2
import structlog
from standardwebhooks import Webhook

from shiponce.publish import metrics
from shiponce.publish.lifecycle import TERMINAL_STATES
from shiponce.publish.messages import event_id
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import outbox
from shiponce.publish.store.database import Database, Row

log = structlog.get_logger()

AT_ONCE = 16
REQUEST_SECONDS = 10
LEASE = timedelta(seconds=REQUEST_SECONDS + 5)
LONGEST_DELAY_SECONDS = 300


class Webhooks(Periodic):
    def __init__(self, settings: PublishSettings, database: Database) -> None:
        super().__init__("webhooks", 1, self._deliver_due)
        self._database, self._url = database, settings.webhook_url
        self._signers = [Webhook(secret) for secret in settings.webhook_secret]

    async def run(self) -> None:
        async with httpx2.AsyncClient(timeout=None) as self._client:
            await super().run()

    async def _deliver_due(self) -> None:
        while due := await self._database.run(outbox.LEASE, limit=AT_ONCE, lease=LEASE):
            problems = await asyncio.gather(*map(self._post, due))
            for delivery, problem in zip(due, problems, strict=True):
                key = {"deployment_id": delivery["deployment_id"], "sequence": delivery["sequence"]}
                metrics.WEBHOOKS.labels("failed" if problem else "delivered").inc()
                if problem is None:
                    await self._database.run(outbox.DELIVERED, **key)
                else:
                    seconds = min(2 ** min(delivery["attempts"] - 1, 16), LONGEST_DELAY_SECONDS)
                    await self._database.run(outbox.POSTPONE, **key, delay=timedelta(seconds=seconds))
            if all(problems):
                log.warning("webhooks not delivered; they will be sent again", count=len(due), cause=problems[0])
                await asyncio.sleep(1)  # a dead receiver must not cost the publishes their CPU

    async def _post(self, delivery: Row) -> str | None:
        """What went wrong, if anything did."""
        message_id, now = event_id(delivery["deployment_id"], delivery["sequence"]), datetime.now(UTC)
        body = json.dumps(_payload(message_id, delivery))
        headers = {
            "connection": "close",  # a receiver may close a kept one just as it is used again
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(message_id, now, body) for signer in self._signers),
        }
        response = None
        try:
            async with (
                asyncio.timeout(REQUEST_SECONDS),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                async for _ in response.aiter_raw():  # hanging up early would put an error in the receiver's log
                    pass
        except (httpx2.HTTPError, TimeoutError) as error:
            if response is None:
                return type(error).__name__
        return None if response.is_success else f"HTTP {response.status_code}"


def _payload(message_id: str, delivery: Row) -> dict[str, object]:
    names = ("sequence", "app_sequence", "deployment_id", "project_id", "slug", "operation", "state", "requested_by")
    data = {
        "event_id": message_id,
        **{name: delivery[name] for name in names},
        "labels": json.loads(delivery["labels"]),
    }
    if delivery["state"] in TERMINAL_STATES:
        data |= {name: delivery[name] for name in ("url", "replaced_by") if delivery[name]}
        if delivery["failure_kind"]:
            data["failure"] = {"kind": delivery["failure_kind"], "message": delivery["failure_message"]}
    return {"type": f"deployment.{delivery['state'].lower()}", "timestamp": delivery["time"].isoformat(), "data": data}
