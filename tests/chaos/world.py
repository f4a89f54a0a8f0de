"""The product under test: real processes, with every connection between them passing through a `Link`."""

import asyncio
import itertools
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import grpc

from shiponce.client import AsyncClient, connection
from shiponce.dev.postgres import Postgres
from shiponce.orchestrator.local import shut_down
from shiponce.publish.schema_setup import migrate
from shiponce.publish.settings import PublishSettings
from shiponce.v1.publish_pb2_grpc import PublishServiceStub
from tests.chaos import evidence, own_hosting
from tests.chaos.history import History
from tests.chaos.links import Link
from tests.chaos.receiver import Receiver
from tests.chaos.routes import MAX_PREVIEWS
from tests.support.ports import free_port
from tests.support.stack import Service, Stack

# Far shorter than anyone should use, so that claims expire all the time.
HEARTBEAT_SECONDS, TTL_SECONDS = 0.5, 1.5
# The replicas get these in turn. The claims of one are resumed before they expire, and those of the next expire first.
RESUME_AFTER_SECONDS = (1, 2.5)
DEFAULT_TTL_SECONDS = 300
# Only turns a hang into a violation, so it is generous.
PATIENCE_SECONDS = 120
LAUNCHER = (sys.executable, "-P", str(Path(__file__).with_name("launcher.py")))


class WitnessedStack(Stack):
    """The orchestrator has a data folder of its own, on `disk`, so that filling or replacing it loses no evidence."""

    def __init__(self, folder, database, disk, backend, sabotage):
        super().__init__(folder, database, replicas=0, max_builds=16, max_previews=MAX_PREVIEWS)
        self.disk, self.orchestrator_dir, self.sightings = disk, disk / "orchestrator", self.data_dir / "sightings"
        self._sabotage = sabotage
        self.settings["source_store"] = (self.data_dir / "sources").as_uri()
        if backend == "command":
            self.settings |= own_hosting.settings(folder, self.sightings)

    def add(self, role, *arguments, **settings):
        if role != "orchestrator":
            return super().add(role, *arguments, **settings)
        service = super().add(role, *arguments, data_dir=self.orchestrator_dir, **settings)
        service.command = [*LAUNCHER, role, "witness", self.sightings, self._sabotage or ""]
        return service

    def __exit__(self, *_):
        super().__exit__()
        shut_down(self.orchestrator_dir)


@dataclass
class Replica:
    name: str
    service: Service
    database: Link
    orchestrator: Link
    callers: Link
    channel: grpc.aio.Channel

    def __post_init__(self):
        self._url, self._lives = self.service.environment["SHIPONCE_DATABASE_URL"], itertools.count(1)
        self.stub = PublishServiceStub(self.channel)

    def client(self, token):
        return AsyncClient(channel=self.channel, token=token, retry_seconds=0)

    def start(self):
        """Each process has a name of its own, by which the database's triggers know it."""
        url = f"{self._url}?application_name={self.name}.{next(self._lives)}"
        self.service.environment["SHIPONCE_DATABASE_URL"] = url
        self.service.start()


class World:
    def __init__(self, stack, history):
        self.stack, self.history = stack, history
        self.replicas, self.receiver = [], None

    @asynccontextmanager
    async def connect(self):
        """To the database, past every link."""
        opened = await asyncpg.connect(self.stack.database_url)
        try:
            yield opened
        finally:
            opened.terminate()

    async def settle(self):
        """Waits for the deployments that nobody follows, such as those of unanswered calls, and for webhooks."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        unended = "SELECT 1 FROM shiponce.deployments WHERE end_time IS NULL UNION SELECT 1 FROM shiponce.deliveries"
        async with self.connect() as opened:
            while await opened.fetchval(unended) and time.monotonic() < deadline and not self.history.given_up:
                await asyncio.sleep(0.1)

    async def collect(self):
        async with self.connect() as opened:
            await evidence.read_database(opened, self.history)
        self.history.sightings = evidence.read_sightings(self.stack.sightings)
        return self.history


def _short_timing(replica_number):
    return {
        "heartbeat_seconds": HEARTBEAT_SECONDS,
        "claim_ttl_seconds": TTL_SECONDS,
        "resume_after_seconds": RESUME_AFTER_SECONDS[(replica_number - 1) % len(RESUME_AFTER_SECONDS)],
    }


@asynccontextmanager
async def running_world(
    folder, replicas=2, sabotage=None, default_timing=False, backend="local", disk=None, webhooks=False
):
    """`sabotage` names a function of launcher.py. With `default_timing`, claims last as long as they do for users."""
    database = Postgres(folder, free_port())
    stack = WitnessedStack(folder, database, disk or folder, backend, sabotage)
    async with AsyncExitStack() as on_exit:
        on_exit.enter_context(stack)
        world = World(stack, History(DEFAULT_TTL_SECONDS if default_timing else TTL_SECONDS, backend))
        if backend == "command":
            on_exit.enter_context(own_hosting.serving(folder, stack.gateway_address))
        if webhooks:
            world.history.deliveries = []
            world.receiver = await Receiver(world.history.deliveries).open()
            on_exit.callback(world.receiver.close)
            stack.settings |= world.receiver.settings

        async def link(target):
            opened = await Link(target).open()
            on_exit.callback(opened.close)
            return opened

        direct = f"127.0.0.1:{database.port}"
        for number in range(1, replicas + 1):
            to_database, to_orchestrator = await link(direct), await link(stack.orchestrator.address)
            url = stack.database_url.replace(direct, to_database.address)
            timing = {} if default_timing else _short_timing(number)
            service = stack.add("publish", database_url=url, orchestrator_address=to_orchestrator.address, **timing)
            if sabotage:
                service.command = [*LAUNCHER, "publish", sabotage]
            callers = await link(service.address)
            channel = connection.open_async_channel(callers.address, connection.Tls())
            on_exit.push_async_callback(channel.close)
            world.replicas.append(Replica(f"publish-{number}", service, to_database, to_orchestrator, callers, channel))
        await migrate(PublishSettings(database_url=stack.database_url))
        async with world.connect() as opened:
            await opened.execute(evidence.TRIGGERS)
        await asyncio.gather(*(asyncio.to_thread(replica.start) for replica in world.replicas))
        yield world
