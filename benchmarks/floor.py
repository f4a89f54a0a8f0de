"""A Publish service with no database: the same calls on the same server, and nothing else. No design can beat it."""

import asyncio
import secrets

import uvloop

from shiponce.publish.claims.plans import ActiveDeployment, in_progress
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.lifecycle import Operation, State
from shiponce.publish.settings import PublishSettings
from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server, stop_signal
from shiponce.v1 import deployment_pb2 as pb
from shiponce.v1.orchestrator_pb2 import BuildRequest, ReleaseRequest
from shiponce.v1.publish_pb2 import PublishResponse, WatchDeploymentResponse
from shiponce.v1.publish_pb2_grpc import PublishServiceServicer, add_PublishServiceServicer_to_server

SUCCEEDED = pb.DeploymentEvent(sequence=1, state_change=pb.StateChange(state=pb.DEPLOYMENT_STATE_SUCCEEDED))


class Floor(PublishServiceServicer):
    def __init__(self, orchestrator: OrchestratorClient) -> None:
        self._orchestrator = orchestrator
        self._held: dict[str, ActiveDeployment] = {}
        self._running: dict[str, asyncio.Task[None]] = {}

    async def Publish(self, request, context):
        if winner := self._held.get(request.project_id):
            raise in_progress(winner, True, Operation.PUBLISH)
        deployment_id = secrets.token_hex(12)
        if "held" in request.labels:
            self._held[request.project_id] = ActiveDeployment(deployment_id, State.BUILDING, request.slug, b"", None)
        else:
            self._running[deployment_id] = asyncio.create_task(self._deploy())
        return PublishResponse(deployment=pb.Deployment(id=deployment_id))

    async def _deploy(self) -> None:
        for request in (BuildRequest(), ReleaseRequest()):
            async for _ in self._orchestrator.start_work(request):
                pass

    async def WatchDeployment(self, request, context):
        await self._running.pop(request.deployment_id)
        yield WatchDeploymentResponse(events=[SUCCEEDED])


async def main() -> None:
    settings = PublishSettings.load()
    server = Server(
        "shiponce.v1.PublishService",
        settings.publish_address,
        settings,
        service_tokens_only([settings.token], "token"),
        lambda server: add_PublishServiceServicer_to_server(Floor(OrchestratorClient(settings)), server),
    )
    await server.start()
    await stop_signal().wait()
    await server.stop(0)


if __name__ == "__main__":
    uvloop.run(main())
