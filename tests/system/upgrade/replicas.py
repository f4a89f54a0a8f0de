"""Publish replicas of either version, as real processes in front of a cluster's counting orchestrator."""

import asyncio

import grpc

from tests.support import counting_orchestrator
from tests.support.cluster import TOKEN, Caller
from tests.support.ports import free_address
from tests.support.stack import Service, environment


class ReplicaProcess(Caller):
    """Calls go to this replica alone. `service` stops, kills or freezes it."""

    def __init__(self, service):
        self.service = service
        self.channel = grpc.aio.insecure_channel(service.address)
        super().__init__(self.channel, TOKEN)

    def with_token(self, token):
        return Caller(self.channel, token)


class Replicas:
    def __init__(self, cluster, versions, folder):
        self._cluster, self._versions, self._folder = cluster, versions, folder
        self._started = []

    def variables(self, **settings):
        """Replicas look for claims to take over five times a second. A claim expires only when the test ages it."""
        defaults = {
            "database_url": self._cluster.database_url,
            "orchestrator_address": self._cluster.orchestrator.address,
            "token": TOKEN,
            "orchestrator_token": counting_orchestrator.TOKEN,
            "secret_key": "a secret key",
            "data_dir": self._cluster.folder,
            "publish_address": free_address(),
            "heartbeat_seconds": 0.2,
        }
        return environment(**defaults | settings)

    async def start(self, version, **settings):
        variables, log = self.variables(**settings), self._folder / f"{version}-{len(self._started)}.log"
        service = Service("publish", variables["SHIPONCE_PUBLISH_ADDRESS"], variables, log)
        service.command = self._versions[version].shiponce("serve", "publish")
        self._started.append(replica := ReplicaProcess(service))
        await asyncio.to_thread(service.start)
        return replica

    async def start_both(self, **settings):
        """One of each version, by its name. The released one is first, since it does not start on a newer schema."""
        return {version: await self.start(version, **settings) for version in ("released", "today")}

    async def close(self):
        for replica in self._started:
            await replica.channel.close()
            replica.service.kill()
            # pytest shows what a test printed only if it failed.
            print(f"--- {replica.service.log}", replica.service.log.read_text()[-5000:], sep="\n")
