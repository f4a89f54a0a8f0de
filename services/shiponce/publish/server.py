"""One Publish replica: its parts, and the order in which they start and stop."""

import gc
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import structlog

from shiponce.background import BackgroundTasks
from shiponce.publish import helper_threads, metrics
from shiponce.publish.api.access import Access
from shiponce.publish.api.dns_checks import DnsChecks
from shiponce.publish.api.reconcile import Reconciler
from shiponce.publish.api.service import PublishService
from shiponce.publish.api.starting import Starter
from shiponce.publish.api.tree_digests import TreeDigests
from shiponce.publish.api.upload_slots import UploadSlots
from shiponce.publish.api.uploads import Uploads
from shiponce.publish.claims.admission import Admission
from shiponce.publish.claims.heartbeat import Heartbeat
from shiponce.publish.claims.ownership import Ownership
from shiponce.publish.claims.recovery import Recovery
from shiponce.publish.deploy.erasure import Eraser
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.deploy.relay import Relay
from shiponce.publish.deploy.runner import DeploymentRunner
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.periodic import Periodic
from shiponce.publish.schema_setup import prepare_schema
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import reads
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database
from shiponce.publish.store.variables import VariableStore
from shiponce.publish.upkeep.previews import PreviewExpiry
from shiponce.publish.upkeep.retention import Retention
from shiponce.publish.upkeep.webhooks import Webhooks
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc.server import Server, stop_signal
from shiponce.sources.store import SourceStore
from shiponce.v1.publish_pb2_grpc import add_PublishServiceServicer_to_server

log = structlog.get_logger()

GRACE_SECONDS = 2
HEALTH_SECONDS = 2
OLDEST_DEPLOYMENT_SECONDS = 60


class Replica:
    """Builds the parts of one replica and connects them. `running` starts and stops them."""

    def __init__(self, settings: PublishSettings) -> None:
        # Each start gets a new name, so a claim's owner is always one process.
        self.name = f"{socket.gethostname().replace(' ', '-')}-{secrets.token_hex(6)}"
        self.tasks = BackgroundTasks()
        self.database = database = Database(settings, self.name)
        self.orchestrator = orchestrator = OrchestratorClient(settings)
        self.notifier = notifier = Notifier(settings, database, self.name)
        sources = SourceStore(settings.source_store_url)
        variables = VariableStore(database, settings.secret_key)

        self.stops = Stops(database, orchestrator, self.tasks, settings.heartbeat_seconds)
        relay = Relay(orchestrator, settings.orchestrator_wait_seconds)
        self.runner = DeploymentRunner(database, relay, variables, notifier, self.stops, Eraser(database, sources))
        self.ownership = Ownership(settings, database, self.runner, notifier, self.stops, self.tasks)
        self.heartbeat = Heartbeat(settings, database, self.ownership)
        self.recovery = Recovery(settings, database, self.ownership, notifier)
        self.admission = Admission(settings, database, self.ownership, variables)
        notifier.on_handover = self.recovery.takeover.run_soon

        self.retention = Retention(settings, database, sources)
        self.preview_expiry = PreviewExpiry(settings, database, self.admission)
        self.webhooks = Webhooks(settings, database, self.tasks) if settings.webhook_url else None
        if self.webhooks:
            notifier.on_state_change = self.webhooks.run_soon

        self.access = access = Access(settings, database)
        self.upload_slots = UploadSlots(database, access.cache)
        self.tree_digests = TreeDigests(settings)
        uploads = Uploads(settings, database, sources, self.tree_digests, self.upload_slots)
        service = PublishService(
            access=access,
            admission=self.admission,
            database=database,
            dns=DnsChecks(settings.dns_servers),
            notifier=notifier,
            orchestrator=orchestrator,
            reconciler=Reconciler(database, orchestrator, notifier),
            settings=settings,
            starter=Starter(self.admission, access.cache),
            uploads=uploads,
            variables=variables,
        )
        self.server = Server(
            "shiponce.v1.PublishService",
            settings.listen_address("publish"),
            settings,
            access.authorize,
            lambda server: add_PublishServiceServicer_to_server(service, server),  # type: ignore[arg-type]
        )

    def start_background_tasks(self) -> None:
        batchers: dict[str, Callable[[], Awaitable[None]]] = {
            "app reads": self.admission.app_reads.run,
            "tenant reads": self.access.cache.tenant_reads.run,
            "claims": self.admission.claim_attempts.run,
            "writes": self.runner.writes.run,
            "deployment log reads": self.notifier.deployments.reads.run,
            "app log reads": self.notifier.apps.reads.run,
        }
        for name, run in batchers.items():
            self.tasks.start(name, run)
        health = Periodic("health", HEALTH_SECONDS, self._check_health)
        claim_tasks = (self.recovery.renewal, self.recovery.takeover, self.heartbeat, self.ownership.claims_check)
        oldest = Periodic("oldest deployment", OLDEST_DEPLOYMENT_SECONDS, self._measure_oldest_deployment)
        upkeep = (self.retention, self.preview_expiry)
        other_tasks = (self.stops, self.access.revocations, self.upload_slots, health, oldest)
        for periodic in (*claim_tasks, *upkeep, *other_tasks, *self.notifier.periodic_tasks):
            self.tasks.start(periodic.name, periodic.run)
        if self.webhooks:
            self.tasks.start(self.webhooks.name, self.webhooks.run)

    async def _measure_oldest_deployment(self) -> None:
        """The database is asked, so that a deployment that no replica is running counts too."""
        (oldest,) = await self.database.run(reads.OLDEST_RUNNING_SECONDS)
        metrics.OLDEST_DEPLOYMENT.set(oldest["seconds"] or 0)

    async def _check_health(self) -> None:
        """A replica whose background tasks keep failing still takes calls, so only the process's health shows it."""
        try:
            await self.database.run(reads.PING)
        except DatabaseUnavailable:
            await self.server.set_healthy(False)
            raise
        await self.server.set_healthy(True, tasks_are_failing=bool(self.tasks.failing()))


@asynccontextmanager
async def running(settings: PublishSettings) -> AsyncIterator[Replica]:
    """Runs a replica until the block ends."""
    settings.require("database_url", "token", "orchestrator_token")
    await prepare_schema(settings, apply=settings.migrate_at_start)
    replica = Replica(settings)
    await replica.database.open()
    async with AsyncExitStack() as on_exit:
        # The steps of a shutdown run in the reverse of this order, so read them from the bottom up.
        on_exit.callback(replica.database.close)
        on_exit.push_async_callback(replica.orchestrator.close)
        on_exit.push_async_callback(replica.tree_digests.close)
        await on_exit.enter_async_context(replica.tasks)
        on_exit.push_async_callback(replica.recovery.hand_over)
        on_exit.push_async_callback(replica.tasks.stop, replica.recovery.takeover.name)
        on_exit.push_async_callback(replica.server.stop, GRACE_SECONDS)
        on_exit.callback(replica.notifier.close_feeds)

        replica.start_background_tasks()
        await replica.server.start()
        log.info("publish is serving", address=settings.listen_address("publish"), replica=replica.name)
        yield replica


async def serve(settings: PublishSettings) -> None:
    """Runs a replica until SIGTERM or Ctrl-C."""
    async with running(settings):
        # The objects made at start-up are never freed, so the garbage collector need not look at them again.
        gc.freeze()
        gc.set_threshold(20_000)
        helper_threads.use_batch_scheduling()
        await stop_signal().wait()
