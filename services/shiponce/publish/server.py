"""One Publish replica: its parts, and the order in which they start and stop."""

import asyncio
import gc
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
import structlog

from shiponce.problems import SetupError
from shiponce.publish.api.access import Access
from shiponce.publish.api.listings import Snapshots
from shiponce.publish.api.service import PublishService
from shiponce.publish.api.uploads import Uploads
from shiponce.publish.api.variables import Variables
from shiponce.publish.claims.admission import Admission
from shiponce.publish.claims.ownership import Ownership
from shiponce.publish.deploy.orchestrator import Orchestrator
from shiponce.publish.deploy.relay import Relay
from shiponce.publish.deploy.runner import DeploymentRunner
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.periodic import Periodic, backoff
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import migrations, reads
from shiponce.publish.store.database import Database, Unavailable
from shiponce.publish.upkeep.retention import Retention
from shiponce.publish.upkeep.webhooks import Webhooks
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc.server import Server, stop_signal
from shiponce.sources.store import SourceStore
from shiponce.v1.publish_pb2_grpc import add_PublishServiceServicer_to_server

log = structlog.get_logger()

DATABASE_WAIT_SECONDS = 30
GRACE_SECONDS = 2
HEALTH_SECONDS = 2


class Replica:
    def __init__(self, settings: PublishSettings) -> None:
        self.name = f"{socket.gethostname().replace(' ', '-')}-{secrets.token_hex(6)}"
        self.database = database = Database(settings, self.name)
        self.orchestrator = orchestrator = Orchestrator(settings)
        self.notifier = notifier = Notifier(settings, database, self.name)
        store, snapshots = SourceStore(settings.source_store_url), Snapshots(database)
        uploads, variables = Uploads(settings, database, store), Variables(database, settings.secret_key)
        stops = Stops(database, orchestrator, settings.heartbeat_seconds)
        runner = DeploymentRunner(
            database, Relay(orchestrator, settings.orchestrator_wait_seconds), variables, notifier, stops
        )
        self.ownership = Ownership(settings, database, runner, notifier, stops)
        admission = Admission(settings, database, self.ownership, snapshots, uploads, variables)
        access = Access(settings, snapshots)
        service = PublishService(access, admission, database, notifier, orchestrator, snapshots, uploads, variables)
        self.server = Server(
            "shiponce.v1.PublishService",
            settings.publish_address,
            settings,
            access.authorize,
            lambda server: add_PublishServiceServicer_to_server(service, server),  # type: ignore[arg-type]
        )
        self.retention = Retention(settings, database, store)
        self.batches = (
            admission.standings,
            admission.attempts,
            runner.writes,
            notifier.deployments.reads,
            notifier.apps.reads,
        )
        self.chores = [stops, self.retention, Periodic("health", HEALTH_SECONDS, self._check_health), *notifier.chores]
        notifier.on_handover = self.ownership.recovery.hurry
        if settings.webhook_url:
            self.chores.append(webhooks := Webhooks(settings, database))
            notifier.on_state_change = webhooks.hurry

    async def _check_health(self) -> None:
        try:
            await self.database.run(reads.PING)
        except Unavailable:
            await self.server.set_healthy(False)
            raise
        await self.server.set_healthy(True)


@asynccontextmanager
async def running(settings: PublishSettings) -> AsyncIterator[Replica]:
    settings.require("database_url", "token", "orchestrator_token")
    await prepare_schema(settings, apply=settings.migrate_at_start)
    replica = Replica(settings)
    await replica.database.open()
    async with AsyncExitStack() as on_exit:  # read it from the bottom up
        on_exit.callback(replica.database.close)
        on_exit.push_async_callback(replica.orchestrator.close)
        tasks = [asyncio.create_task(batches.run(), name="batches") for batches in replica.batches]
        tasks += [asyncio.create_task(chore.run(), name=chore.name) for chore in replica.chores]
        on_exit.push_async_callback(_stop, *tasks)
        on_exit.push_async_callback(replica.ownership.hand_over)
        on_exit.push_async_callback(_stop, asyncio.create_task(replica.ownership.recovery.run(), name="heartbeat"))
        on_exit.push_async_callback(replica.server.stop, GRACE_SECONDS)
        on_exit.push_async_callback(replica.notifier.deployments.close)
        on_exit.push_async_callback(replica.notifier.apps.close)
        await replica.server.start()
        log.info("publish is serving", address=settings.publish_address, replica=replica.name)
        yield replica


async def serve(settings: PublishSettings) -> None:
    async with running(settings):
        gc.freeze()  # what start-up made lasts for ever, so the collector need not walk it again
        gc.set_threshold(20_000)
        await stop_signal().wait()


async def migrate(settings: PublishSettings) -> None:
    settings.require("database_url")
    await prepare_schema(settings, apply=True)


async def prepare_schema(settings: PublishSettings, apply: bool, wait_seconds: float = DATABASE_WAIT_SECONDS) -> None:
    deadline, waits = asyncio.get_running_loop().time() + wait_seconds, backoff()
    last_cause = None
    while True:
        try:
            return await migrations.migrate(settings, apply)
        except ValueError as error:  # its text may quote a password
            advice = "Write it as postgresql://user:password@host:5432/database, with the password percent-encoded."
            raise SetupError(f"SHIPONCE_DATABASE_URL is malformed. {advice}") from error
        except (asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError) as error:
            advice = "Remove that option from SHIPONCE_DATABASE_URL, or correct it."
            raise SetupError(f"The database refused: {error}. {advice}") from error
        except asyncpg.InsufficientPrivilegeError as error:
            advice = f"Have the schema {settings.database_schema} created and owned by this user, then start again."
            raise SetupError(f"The database refused: {error}. {advice}") from error
        except Unavailable as error:
            mistyped = (asyncpg.InvalidAuthorizationSpecificationError, asyncpg.InvalidCatalogNameError, ValueError)
            if isinstance(error.__cause__, mistyped) or asyncio.get_running_loop().time() > deadline:
                advice = "Check that it runs, and that SHIPONCE_DATABASE_URL is right."
                raise SetupError(f"Cannot reach the database: {error.cause}. {advice}") from error
            if error.cause != last_cause:
                log.warning("waiting for the database", cause=(last_cause := error.cause))
            await asyncio.sleep(next(waits))


async def _stop(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
