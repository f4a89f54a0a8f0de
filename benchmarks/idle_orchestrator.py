"""An orchestrator that does no work. A publish's labels say what its build prints, and whether it ever ends."""

import asyncio

import uvloop

from harness import log_line, paced
from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server, stop_signal
from shiponce.settings import Settings
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.deployment_pb2 import LogLine
from shiponce.v1.orchestrator_pb2_grpc import (
    OrchestratorServiceServicer,
    add_OrchestratorServiceServicer_to_server,
)

BATCH = 500  # lines in a response when they come without a pause; Temporal's batched variant flushes as many


class Idle(OrchestratorServiceServicer):
    async def Build(self, request, context):
        labels = request.labels
        if not labels:
            yield wire.BuildResponse(lines=[LogLine(text="x" * 100)], artifact="built")
            return
        if "held" in labels and request.claim.fence == 1:  # whoever recovers it finds it done
            await asyncio.Future()
        await asyncio.sleep(float(labels.get("delay", 0)))
        if count := int(labels.get("lines", 0)):
            gap, response = float(labels["gap"]), wire.BuildResponse()
            async for seq in paced(count, gap):
                response.lines.add(text=log_line(seq))
                if gap or len(response.lines) == BATCH or seq + 1 == count:
                    yield response
                    response = wire.BuildResponse()
        yield wire.BuildResponse(artifact="built")

    async def Release(self, request, context):
        yield wire.ReleaseResponse(url=f"http://{request.slug}.localhost")

    async def Stop(self, request, context):
        return wire.StopResponse()


async def main() -> None:
    settings = Settings.load()
    server = Server(
        "shiponce.v1.OrchestratorService",
        settings.orchestrator_address,
        settings,
        service_tokens_only([settings.orchestrator_token], "token"),
        lambda server: add_OrchestratorServiceServicer_to_server(Idle(), server),
    )
    await server.start()
    await stop_signal().wait()
    await server.stop(0)


if __name__ == "__main__":
    uvloop.run(main())
