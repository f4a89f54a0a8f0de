"""Real Publish replicas in the test's own event loop, on real PostgreSQL, in front of a counting orchestrator."""

import asyncio
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from unittest import mock

import asyncpg
import grpc
from google.protobuf.message_factory import GetMessageClass

from shiponce.publish.claims.recovery import Recovery
from shiponce.publish.server import running
from shiponce.publish.settings import PublishSettings
from shiponce.rpc.errors import detail_of
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import DeploymentState, Source
from shiponce.v1.publish_pb2_grpc import PublishServiceStub
from tests.support import counting_orchestrator
from tests.support.dns_server import DnsServer
from tests.support.ports import free_address
from tests.support.waiting import eventually

TOKEN = "publish-token"
METHODS = wire.DESCRIPTOR.services_by_name["PublishService"].methods_by_name


class Caller:
    """The raw contract, with a token: `await caller.GetApp(project_id="shop")`."""

    def __init__(self, channel, token):
        self._stub, self._metadata = PublishServiceStub(channel), (("authorization", f"Bearer {token}"),)

    def __getattr__(self, method):
        request = GetMessageClass(METHODS[method].input_type)
        return lambda **fields: getattr(self._stub, method)(request(**fields), metadata=self._metadata)

    async def upload(self, *chunks):
        return (await self.upload_with_tree_digest(*chunks)).source

    async def upload_with_tree_digest(self, *chunks):
        """Uploads the chunks, and returns the whole response."""
        for _ in range(10):
            requests = (wire.UploadSourceRequest(chunk=chunk) for chunk in chunks)
            try:
                return await self._stub.UploadSource(requests, metadata=self._metadata)
            except grpc.aio.AioRpcError as error:
                # grpc.aio can lose the status of a call that is refused during a write. The SDK then tries again too.
                if error.details() != "Internal error from Core":
                    raise
        raise AssertionError("gRPC lost the status of every try.")

    async def publish(self, project_id="shop", source="v1", **fields):
        """The deployment. The slug is the project id unless given, and a text is taken for a reference."""
        source = Source(reference=source) if isinstance(source, str) else source
        return (await self.Publish(project_id=project_id, source=source, **{"slug": project_id, **fields})).deployment

    async def preview(self, project_id="shop", source="v2", **fields):
        """Like `publish`, but the project id is only the default slug."""
        source = Source(reference=source) if isinstance(source, str) else source
        request = {"project_id": project_id, "source": source, "default_slug": project_id, **fields}
        return (await self.CreatePreview(**request)).deployment

    async def events(self, deployment_id, after=0):
        """Watches to the end."""
        stream = self.WatchDeployment(deployment_id=deployment_id, after_sequence=after)
        return [event async for response in stream for event in response.events]

    async def get(self, deployment_id):
        return (await self.GetDeployment(deployment_id=deployment_id)).deployment

    async def app(self, project_id="shop"):
        return (await self.GetApp(project_id=project_id)).app

    async def ended(self, deployment_id):
        await self.events(deployment_id)
        return await self.get(deployment_id)

    async def deploy(self, *arguments, **fields):
        return await self.ended((await self.publish(*arguments, **fields)).id)

    async def run(self, method, project_id="shop", **fields):
        """Calls an RPC that starts a deployment, and returns that once it has ended."""
        return await self.ended((await getattr(self, method)(project_id=project_id, **fields)).deployment.id)


class RunningReplica(Caller):
    def __init__(self, parts, address, exit_stack):
        self.channel = grpc.aio.insecure_channel(address)
        super().__init__(self.channel, TOKEN)
        self.parts, self.address, self._exit_stack = parts, address, exit_stack

    def with_token(self, token):
        return Caller(self.channel, token)

    async def with_key(self, scope, **reach):
        """A caller with a new key, whose id is its `key_id`."""
        created = await self.CreateKey(scope=f"KEY_SCOPE_{scope}", **reach)
        caller = self.with_token(created.secret)
        caller.key_id, caller.secret = created.key.id, created.secret
        return caller

    async def stop(self):
        """As on SIGTERM."""
        await self._exit_stack.aclose()


class Cluster:
    def __init__(self, database_url, folder, dns):
        self.dns = dns
        self.database_url, self.folder = database_url, folder
        self.orchestrator = counting_orchestrator.CountingOrchestrator(free_address())
        self.replicas = []
        self.first_takeovers = {}  # For each replica's `Recovery`, an event that is set when its first pass has ended.

    def settings(self, **changes):
        """No heartbeat, renewal or takeover falls due within a test unless it asks for one."""
        defaults = {
            "database_url": self.database_url,
            "publish_address": free_address(),
            "orchestrator_address": self.orchestrator.address,
            "token": TOKEN,
            "orchestrator_token": counting_orchestrator.TOKEN,
            "secret_key": ["a secret key"],
            "data_dir": self.folder,
            "dns_servers": [self.dns.address],
            "heartbeat_seconds": 100,
            "resume_after_seconds": 500,
        }
        return PublishSettings(**defaults | changes)

    async def replica(self, **changes):
        settings, exit_stack = self.settings(**changes), AsyncExitStack()
        parts = await exit_stack.enter_async_context(running(settings))
        self.replicas.append(replica := RunningReplica(parts, settings.publish_address, exit_stack))
        return replica

    async def sql(self, query, *arguments):
        connection = await asyncpg.connect(self.database_url, server_settings={"search_path": "shiponce"})
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    async def silence(self, project_id="shop"):
        """Makes a claim's last heartbeat ten minutes old."""
        # A replica looks for such claims as it starts. If that statement were still on its way, it would take this one.
        for has_ended in list(self.first_takeovers.values()):
            await has_ended.wait()
        await self.sql("UPDATE apps SET heartbeat_time = now() - interval '10 min' WHERE project_id = $1", project_id)

    async def expire_logs(self, deployment):
        """Deletes the logs that retention may delete. This deployment's must be among them."""
        sweeper = await self.replica(log_retention_seconds=0.001)
        has_expired = "SELECT FROM deployments WHERE id = $1 AND log_expire_time IS NOT NULL"
        await eventually(lambda: self.sql(has_expired, deployment.id))
        await sweeper.parts.retention.sweep()
        await sweeper.stop()  # It would also delete the logs of later deployments.

    @asynccontextmanager
    async def open_transaction(self, query):
        """Holds the locks that the query takes until the block ends, as someone in psql might."""
        connection = await asyncpg.connect(self.database_url, server_settings={"search_path": "shiponce"})
        try:
            await connection.execute(f"BEGIN; {query}")
            yield
        finally:
            await connection.close()

    async def build_of(self, deployment):
        return await eventually(lambda: self.orchestrator.builds.get(deployment.id))

    async def release_of(self, deployment):
        return await eventually(lambda: self.orchestrator.releases.get(deployment.id))


def _recording_first_takeovers(events):
    take_over = Recovery._take_over

    async def take_over_and_record(recovery):
        has_ended = events.setdefault(recovery, asyncio.Event())
        try:
            await take_over(recovery)
        finally:
            has_ended.set()

    return mock.patch.object(Recovery, "_take_over", take_over_and_record)


@asynccontextmanager
async def running_cluster(database_url, folder):
    with DnsServer() as dns, ExitStack() as patches:
        cluster = Cluster(database_url, folder, dns)
        patches.enter_context(_recording_first_takeovers(cluster.first_takeovers))
        await cluster.orchestrator.start()
        try:
            yield cluster
        finally:
            await asyncio.gather(*(replica.channel.close() for replica in cluster.replicas))
            await asyncio.gather(*(replica.stop() for replica in cluster.replicas))
            await cluster.orchestrator.stop()


def state(message):
    """The state of a deployment or a state change, as a short name."""
    return DeploymentState.Name(message.state).removeprefix("DEPLOYMENT_STATE_")


def story(events):
    """States and lines, in order."""
    return [state(event.state_change) if event.HasField("state_change") else event.log_line.text for event in events]


async def refusal(call, code, detail=None):
    """Awaits a call that must fail with this code. Returns the typed detail if one is named, else the message."""
    try:
        answer = await call
    except grpc.aio.AioRpcError as error:
        assert error.code().name == code, error
        if detail is None:
            return error.details()
        found = detail_of(error, detail)
        assert found is not None, error
        return found
    raise AssertionError(f"Expected {code}, but got {answer}")


async def let_pass(cluster, replica, days):
    """Ages what retention looks at, and sweeps."""
    times = {"deployments": ("end_time", "log_expire_time"), "requests": ("create_time",), "sources": ("use_time",)}
    for table, columns in times.items():
        await cluster.sql(f"UPDATE {table} SET " + ", ".join(f"{c} = {c} - interval '{days} days'" for c in columns))
    await replica.parts.retention.sweep()
