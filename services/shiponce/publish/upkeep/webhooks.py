"""Delivers each state change to the operator's address, at least once, signed as Standard Webhooks."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import httpx2
import structlog
from standardwebhooks import Webhook

from shiponce.background import BackgroundTasks
from shiponce.publish import metrics
from shiponce.publish.lifecycle import TERMINAL_STATES, Operation
from shiponce.publish.messages import event_id
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import outbox
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database, Row

log = structlog.get_logger()

MAX_IN_FLIGHT = 64
POLL_SECONDS = 1
REQUEST_SECONDS = 10
LEASE = timedelta(seconds=REQUEST_SECONDS + 5)
LONGEST_DELAY_SECONDS = 300
# A failed delivery keeps its place in the pool this long. Otherwise a receiver that refuses at once would have the
# replica spend its CPU on retries.
HOLD_AFTER_FAILURE_SECONDS = 2
# A receiver takes `deployment.succeeded` for a change of the live release, so these operations get other types.
_TYPE_PREFIXES: dict[str, str] = {
    Operation.PREVIEW: "preview",
    Operation.REMOVE_PREVIEW: "preview",
    Operation.ADD_DOMAIN: "domain",
    Operation.REMOVE_DOMAIN: "domain",
    Operation.IMPORT_DATA: "data",
}


class Webhooks(Periodic):
    """Sends due webhooks from a pool of tasks.

    A project has at most one in flight, so a receiver that hangs for a few projects leaves room for all the others.
    """

    def __init__(self, settings: PublishSettings, database: Database, background: BackgroundTasks) -> None:
        super().__init__("webhooks", POLL_SECONDS, self._fill_pool)
        self._database = database
        self._background = background
        self._url = settings.webhook_url
        self._signers = [Webhook(secret) for secret in settings.webhook_secret]
        self._busy_projects: set[str] = set()

    async def run(self) -> None:
        self._busy_projects.clear()  # After a restart, the tasks of the earlier run are gone.
        async with httpx2.AsyncClient(timeout=None) as self._client, asyncio.TaskGroup() as self._pool:
            await super().run()

    async def _fill_pool(self) -> None:
        while room := MAX_IN_FLIGHT - len(self._busy_projects):
            busy = list(self._busy_projects)
            leased = await self._database.run(outbox.LEASE, busy_projects=busy, limit=room, lease=LEASE)
            if not leased:
                return
            for delivery in leased:
                self._busy_projects.add(delivery["project_id"])
                self._pool.create_task(self._run_in_pool(delivery))

    async def _run_in_pool(self, delivery: Row) -> None:
        """After any error here, the delivery is sent again when its lease is over."""
        delivered = False
        try:
            delivered = await self._deliver(delivery)
        except DatabaseUnavailable as error:
            log.warning("webhook's result not recorded", deployment_id=delivery["deployment_id"], cause=error.cause)
        except Exception:
            self._background.report_failure(self.name, deployment_id=delivery["deployment_id"])
        if not delivered:
            await asyncio.sleep(HOLD_AFTER_FAILURE_SECONDS)
        self._busy_projects.remove(delivery["project_id"])
        self.run_soon()

    async def _deliver(self, delivery: Row) -> bool:
        """Makes one try, records its result in the queue, and returns whether the receiver accepted it."""
        key = {"deployment_id": delivery["deployment_id"], "sequence": delivery["sequence"]}
        cause = await self._post(delivery)
        if cause is None:
            metrics.WEBHOOKS.labels("delivered").inc()
            await self._database.run(outbox.REMOVE, **key)
            return True
        metrics.WEBHOOKS.labels("failed").inc()
        log.warning("webhook not delivered and will be sent again", **key, cause=cause)
        await self._database.run(outbox.POSTPONE, **key, delay=_delay_after(delivery["attempts"]))
        return False

    async def _post(self, delivery: Row) -> str | None:
        """Returns the cause of the failure, or None if the receiver answered with a 2xx status."""
        message_id = event_id(delivery["deployment_id"], delivery["sequence"])
        now = datetime.now(UTC)
        body = json.dumps(_payload(message_id, delivery))
        headers = {
            # A receiver may close an idle connection just as we reuse it, which would fail the delivery.
            "connection": "close",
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
                # The body is not used, but closing before its end would put an error in the receiver's log.
                async for _ in response.aiter_raw():
                    pass
        except (httpx2.HTTPError, TimeoutError) as error:
            if response is None:  # Once the status has arrived, an error in the body does not matter.
                return type(error).__name__
        return None if response.is_success else f"HTTP {response.status_code}"


def _delay_after(attempts: int) -> timedelta:
    """The delay starts at a second, and doubles with each failed attempt up to a limit."""
    doublings = min(attempts - 1, LONGEST_DELAY_SECONDS.bit_length())
    return timedelta(seconds=min(2**doublings, LONGEST_DELAY_SECONDS))


def _payload(message_id: str, delivery: Row) -> dict[str, object]:
    names = ("sequence", "app_sequence", "deployment_id", "project_id", "slug", "operation", "state", "requested_by")
    data = {
        "event_id": message_id,
        **{name: delivery[name] for name in names},
        "labels": json.loads(delivery["labels"]),
    }
    if delivery["route"]:
        data["route"] = delivery["route"]
    if delivery["state"] in TERMINAL_STATES:
        data |= {name: delivery[name] for name in ("url", "replaced_by") if delivery[name]}
        if delivery["failure_kind"]:
            data["failure"] = {"kind": delivery["failure_kind"], "message": delivery["failure_message"]}
            if delivery["release_step_cut_off"]:
                data["failure"]["release_step_cut_off"] = True
    event_type = f"{_TYPE_PREFIXES.get(delivery['operation'], 'deployment')}.{delivery['state'].lower()}"
    return {"type": event_type, "timestamp": delivery["time"].isoformat(), "data": data}
