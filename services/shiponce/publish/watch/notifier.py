"""Tells watchers, on this replica and on the others, that a log has grown.

Other replicas are told by PostgreSQL's NOTIFY. Every replica also polls, so a lost notification only delays an event.
"""

import asyncio
import contextlib
from collections.abc import Callable

import structlog

from shiponce.publish import metrics
from shiponce.publish.backoff import RETRY_SECONDS
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import heartbeats, logs
from shiponce.publish.store.connections import Connection, is_pooled, session
from shiponce.publish.store.database import STATEMENT_SECONDS, Database
from shiponce.publish.watch.feeds import APP_LOGS, DEPLOYMENT_LOGS, Feed
from shiponce.publish.watch.pages import Excerpt
from shiponce.publish.watch.tails import PageCache

log = structlog.get_logger()

# NOTIFY takes a database-wide lock at commit, so it is sent apart from the writes, and at most this often.
NOTIFY_SECONDS = 0.015
HINTS_PER_PAYLOAD = 50  # A payload may have up to 8,000 bytes.
POLL_SECONDS = 0.25
# While notifications arrive, a poll is rarely needed, so only one in this many is made.
POLL_ONE_IN = 8
PING_SECONDS = 10

# A payload is the sender's name and then its hints, separated by spaces. A hint is one of these letters, followed by
# the id of the deployment or app. Replicas of different versions read each other's payloads, so this must not change.
_DEPLOYMENT_HINT = "d"
_APP_HINT = "a"
_HANDOVER_HINT = "h"


class Notifier:
    """Owns the two feeds of a replica, and keeps them informed of commits."""

    def __init__(self, settings: PublishSettings, database: Database, replica: str) -> None:
        self._database = database
        self._replica = replica
        self._listen_url = settings.database_listen_url or settings.database_url
        self._channel = settings.database_schema
        self._unsent_hints: set[str] = set()
        self._is_listening = False
        self._poll_count = 0

        self.cache = PageCache(settings.max_watch_cache_bytes)
        self.deployments = Feed(database, DEPLOYMENT_LOGS, self.cache, settings.max_watchers)
        self.apps = Feed(database, APP_LOGS, self.cache, settings.max_watchers)
        metrics.WATCHERS.set_function(lambda: self.deployments.watchers + self.apps.watchers)
        metrics.WATCH_CACHE_BYTES.set_function(lambda: self.cache.total_bytes)
        # These are called when another replica hands its claims over, and when this one changes a deployment's state.
        self.on_handover: Callable[[], None] = lambda: None
        self.on_state_change: Callable[[], None] = lambda: None

        self._sender = Periodic("notify", 3600, self._send_hints)  # In practice it runs only when there is a hint.
        self.periodic_tasks = [
            self._sender,
            Periodic("listen", RETRY_SECONDS, self._listen),
            Periodic("poll", POLL_SECONDS, self._poll_if_needed),
            Periodic("keep-alive", settings.keep_alive_seconds, self._send_keep_alives),
        ]

    def deployment_changed(self, deployment_id: str, get_written: Callable[[], Excerpt] | None = None) -> None:
        self.deployments.log_grew(deployment_id, get_written)
        self._add_hint(_DEPLOYMENT_HINT + deployment_id)

    def app_changed(self, project_id: str) -> None:
        self.apps.log_grew(project_id)
        self._add_hint(_APP_HINT + project_id)
        self.on_state_change()

    async def announce_handover(self) -> None:
        self._add_hint(_HANDOVER_HINT)
        await self._send_hints()

    def close_feeds(self) -> None:
        self.deployments.close()
        self.apps.close()

    def _add_hint(self, hint: str) -> None:
        self._unsent_hints.add(hint)
        self._sender.run_soon()

    async def _send_hints(self) -> None:
        hints = list(self._unsent_hints)
        self._unsent_hints.clear()
        if not hints:
            return
        payloads = [
            " ".join([self._replica, *hints[start : start + HINTS_PER_PAYLOAD]])
            for start in range(0, len(hints), HINTS_PER_PAYLOAD)
        ]
        await self._database.run(logs.NOTIFY, channel=self._channel, payloads=payloads)
        await asyncio.sleep(NOTIFY_SECONDS)

    def _receive_hints(self, connection: object, pid: int, channel: str, payload: object) -> None:
        sender, *hints = str(payload).split(" ")
        if sender == self._replica:
            return
        for hint in hints:
            if hint == _HANDOVER_HINT:
                self.on_handover()
            elif hint.startswith(_APP_HINT):
                self.apps.log_grew(hint.removeprefix(_APP_HINT))
            else:
                self.deployments.log_grew(hint.removeprefix(_DEPLOYMENT_HINT))

    async def _listen(self) -> None:
        async with session(self._listen_url) as connection:
            async with asyncio.timeout(STATEMENT_SECONDS):
                can_listen = not await is_pooled(self._listen_url, connection)
            if can_listen:
                await self._listen_until_disconnected(connection)
        log.info("polling, as a pooler cannot LISTEN; SHIPONCE_DATABASE_LISTEN_URL makes watchers faster")
        await asyncio.Future()  # Trying again would give the same answer, so this waits until the replica stops.

    async def _listen_until_disconnected(self, connection: Connection) -> None:
        """It never returns. It raises once a ping fails."""
        disconnected = asyncio.Event()
        connection.add_termination_listener(lambda _: disconnected.set())
        async with asyncio.timeout(STATEMENT_SECONDS):
            await connection.add_listener(self._channel, self._receive_hints)
        await self._poll()  # This finds what was committed while nobody was listening.
        self._is_listening = True
        try:
            while True:
                await connection.execute("SELECT", timeout=STATEMENT_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PING_SECONDS):
                        await disconnected.wait()
        finally:
            self._is_listening = False

    async def _poll_if_needed(self) -> None:
        self._poll_count += 1
        if not self._is_listening or self._poll_count % POLL_ONE_IN == 0:
            await self._poll()

    async def _poll(self) -> None:
        await self.deployments.poll()
        await self.apps.poll()
        if await self._database.run(heartbeats.ANY_HANDED_OVER):
            self.on_handover()

    async def _send_keep_alives(self) -> None:
        self.deployments.wake_all()
        self.apps.wake_all()
