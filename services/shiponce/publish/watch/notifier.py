"""Spreads word of commits, to this replica's watchers and to other replicas. Word that is lost only comes later."""

import asyncio
import contextlib
from collections.abc import Callable

import structlog

from shiponce.publish import metrics
from shiponce.publish.periodic import RETRY_SECONDS, Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import heartbeats, reads
from shiponce.publish.store.database import STATEMENT_SECONDS, Database, is_pooled, session
from shiponce.publish.watch import pages
from shiponce.publish.watch.tails import Feed

log = structlog.get_logger()

# NOTIFY takes a database-wide lock at commit, so it is sent apart from the writes, and at most this often.
NOTIFY_SECONDS = 0.015
HINTS_PER_NOTIFY = 50  # a payload holds 8,000 bytes
POLL_SECONDS = 0.25
POLLS_WHILE_LISTENING = 8  # only one in so many is needed
PING_SECONDS = 10
_DEPLOYMENT, _APP, _HANDOVER = "d", "a", "h"


class Notifier:
    def __init__(self, settings: PublishSettings, database: Database, replica: str) -> None:
        self._database, self._replica = database, replica
        self._url = settings.database_listen_url or settings.database_url
        self._channel = settings.database_schema
        self._unsent: set[str] = set()
        self._listening = False
        self._polls = 0
        self.deployments = Feed(database, reads.LOG, pages.of_deployment, reads.HEADS, settings.max_watchers)
        self.apps = Feed(database, reads.APP_LOG, pages.of_app, reads.APP_HEADS, settings.max_watchers)
        metrics.WATCHERS.set_function(lambda: self.deployments.watchers + self.apps.watchers)
        self.on_handover: Callable[[], None] = lambda: None
        self.on_state_change: Callable[[], None] = lambda: None
        self._sender = Periodic("notify", 3600, self._send)
        self.chores = [
            self._sender,
            Periodic("listen", RETRY_SECONDS, self._listen),
            Periodic("poll", POLL_SECONDS, self._poll),
            Periodic("keep-alive", settings.keep_alive_seconds, self.deployments.keep_alive),
            Periodic("keep-alive", settings.keep_alive_seconds, self.apps.keep_alive),
        ]

    def deployment_changed(self, deployment_id: str, written: Callable[[], pages.Reading] | None = None) -> None:
        self.deployments.changed(deployment_id, written)
        self._hint(_DEPLOYMENT + deployment_id)

    def app_changed(self, project_id: str) -> None:
        self.apps.changed(project_id)
        self._hint(_APP + project_id)
        self.on_state_change()

    async def handed_over(self) -> None:
        self._hint(_HANDOVER)
        await self._send()

    def _hint(self, hint: str) -> None:
        self._unsent.add(hint)
        self._sender.hurry()

    async def _send(self) -> None:
        hints, self._unsent = list(self._unsent), set()
        if hints:
            groups = (hints[start : start + HINTS_PER_NOTIFY] for start in range(0, len(hints), HINTS_PER_NOTIFY))
            payloads = [" ".join([self._replica, *group]) for group in groups]
            await self._database.run(reads.NOTIFY, channel=self._channel, payloads=payloads)
            await asyncio.sleep(NOTIFY_SECONDS)

    def _hear(self, connection: object, pid: int, channel: str, payload: object) -> None:
        sender, *hints = str(payload).split(" ")
        for hint in hints if sender != self._replica else ():
            if hint == _HANDOVER:
                self.on_handover()
            else:
                (self.apps if hint.startswith(_APP) else self.deployments).changed(hint[1:])

    async def _listen(self) -> None:
        async with session(self._url) as connection:
            async with asyncio.timeout(STATEMENT_SECONDS):
                pooled = await is_pooled(connection)
            if not pooled:
                lost = asyncio.Event()
                connection.add_termination_listener(lambda _: lost.set())
                async with asyncio.timeout(STATEMENT_SECONDS):
                    await connection.add_listener(self._channel, self._hear)
                await self._look()  # for what was said before anyone listened
                try:
                    self._listening = True
                    while True:  # until the ping fails
                        await connection.execute("SELECT", timeout=STATEMENT_SECONDS)
                        with contextlib.suppress(TimeoutError):
                            async with asyncio.timeout(PING_SECONDS):
                                await lost.wait()
                finally:
                    self._listening = False
        log.info("polling, as a pooler cannot LISTEN; SHIPONCE_DATABASE_LISTEN_URL makes watchers faster")
        await asyncio.Future()

    async def _poll(self) -> None:
        self._polls += 1
        if not self._listening or self._polls % POLLS_WHILE_LISTENING == 0:
            await self._look()

    async def _look(self) -> None:
        await self.deployments.poll()
        await self.apps.poll()
        if await self._database.run(heartbeats.ANY_HANDED_OVER):
            self.on_handover()
