"""What tests ask about a running app."""

from contextlib import suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shiponce.v1.orchestrator_pb2 import GetHealthRequest, GetOutputRequest
from shiponce.v1.orchestrator_pb2_grpc import AppHealthServiceStub
from tests.support.waiting import eventually


async def output(caller, max_lines=1000):
    response = await caller.call("GetOutput", GetOutputRequest(project_id="app", max_lines=max_lines))
    return [line.text for line in response.lines]


async def prints(caller, line):
    async def has_printed():
        return line in await output(caller)

    await eventually(has_printed)


async def serves(get, page, **where):
    async def is_up():
        return (await get(**where)).text == page

    await eventually(is_up)


async def app_health(caller, app="app", slug=None):
    request = GetHealthRequest(project_id=app, slug=slug or app)
    token = (("authorization", "Bearer test-token"),)
    return (await AppHealthServiceStub(caller.channel).GetHealth(request, metadata=token, wait_for_ready=True)).health


async def health_state_becomes(caller, state):
    async def in_state():
        health = await app_health(caller)
        return health.state == state and [health]

    return (await eventually(in_state))[0]


def stored(settings, secret):
    while True:
        with suppress(FileNotFoundError):  # A running orchestrator may move or delete files during the search.
            files = [path for path in settings.data_dir.rglob("*") if path.is_file() and not path.is_symlink()]
            return [path for path in files if secret.encode() in path.read_bytes()]


async def is_healthy(caller, service=""):
    """Asks the standard health check. The empty name stands for the whole process."""
    request = health_pb2.HealthCheckRequest(service=service)
    response = await health_pb2_grpc.HealthStub(caller.channel).Check(request, wait_for_ready=True)
    return response.status == health_pb2.HealthCheckResponse.SERVING


async def health_becomes(caller, healthy):
    """Waits for the process's health. The service's own name must say throughout that calls are served."""

    async def has_changed():
        assert await is_healthy(caller, "shiponce.v1.OrchestratorService")
        return await is_healthy(caller) == healthy

    await eventually(has_changed, interval=0.1)


async def bad_requests_change_nothing(caller, source):
    """Sends invalid calls with a high fence. The release with fence 1 then shows that none of them was recorded."""
    artifact = await caller.built(1, source)
    for bad in ({"cursor": b"not a cursor"}, {"slug": "Not a slug"}, {"labels": {"Not a key": ""}}):
        for call in (caller.release(9, artifact, **bad), caller.remove(9, **bad)):
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await call.until()
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert (await caller.release(1, artifact).until()).last.url
