"""Reads a service's two health answers for `shiponce doctor`, and says what a failing one means."""

from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shiponce.client import connection
from shiponce.problems import SetupError

# By role, the name under which a service says whether it can take calls.
SERVICE_NAMES = {"publish": "shiponce.v1.PublishService", "orchestrator": "shiponce.v1.OrchestratorService"}
# Under the empty name, a service also says whether its background tasks work.
_WHOLE_PROCESS = ""


async def check(role: str, addresses: str) -> None:
    """Raises a SetupError if a replica says that it is unhealthy. `addresses` may list several, with commas."""
    problems = [problem for address in addresses.split(",") if (problem := await _problem_at(role, address.strip()))]
    if problems:
        raise SetupError("\n".join(problems))


async def _problem_at(role: str, address: str) -> str | None:
    async with connection.open_async_channel(address, connection.Tls.from_environment()) as channel:
        if await _says_not_serving(channel, SERVICE_NAMES[role]):
            cause = "It cannot reach its database, or it is stopping" if role == "publish" else "It may be stopping"
            return f"{address} cannot take calls. {cause}. Read its log."
        if await _says_not_serving(channel, _WHOLE_PROCESS):
            return (
                f"{address} takes calls, but one of its background tasks keeps failing. "
                'Search its log for "background task failed", which names the task and the error.'
            )
    return None


async def _says_not_serving(channel: grpc.aio.Channel, name: str) -> bool:
    stub: Any = health_pb2_grpc.HealthStub(channel)  # Its type stubs lack the methods.
    try:
        answer = await stub.Check(health_pb2.HealthCheckRequest(service=name))
    except grpc.aio.AioRpcError:
        # Doctor's next call reports a service that cannot be reached, and another orchestrator may lack health checks.
        return False
    return bool(answer.status == health_pb2.HealthCheckResponse.NOT_SERVING)
