"""The status that a caller gets for a malformed request, and for a bug in the server."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from shiponce.rpc.errors import detail_of
from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server
from shiponce.settings import Settings
from shiponce.v1 import orchestrator_pb2, publish_pb2
from shiponce.v1.publish_pb2_grpc import PublishServiceServicer, add_PublishServiceServicer_to_server
from tests.support import counting_orchestrator
from tests.support.cluster import TOKEN
from tests.support.ports import free_address
from tests.support.raw_calls import failure_of

PUBLISH = publish_pb2.DESCRIPTOR.services_by_name["PublishService"]
ORCHESTRATOR = orchestrator_pb2.DESCRIPTOR.services_by_name["OrchestratorService"]
STANDARD_METHODS = [
    *health_pb2.DESCRIPTOR.services_by_name["Health"].methods,
    *reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"].methods,
]
NOT_PROTOBUF = b"\xff\xff\xff"
# Field 1 is a string in most requests, and this is not UTF-8.
NOT_UTF8 = b"\x0a\x01\xff"


async def assert_refused_as_malformed(address, token, method, *messages):
    error = await failure_of(address, token, method, messages)
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT, (method.name, error)
    assert f"not a valid {method.input_type.full_name}" in error.details()


async def test_every_method_refuses_a_request_that_is_not_protobuf(replica, orchestrator):
    for method in [*PUBLISH.methods, *STANDARD_METHODS]:
        if method.name != "List":  # gRPC's health servicer does not implement it.
            await assert_refused_as_malformed(replica.address, TOKEN, method, NOT_PROTOBUF)
    for method in ORCHESTRATOR.methods:
        await assert_refused_as_malformed(orchestrator.address, counting_orchestrator.TOKEN, method, NOT_PROTOBUF)
    await assert_refused_as_malformed(replica.address, TOKEN, PUBLISH.methods_by_name["GetApp"], NOT_UTF8)


async def test_an_upload_is_refused_when_a_later_message_is_not_protobuf(replica):
    first = publish_pb2.UploadSourceRequest(chunk=b"archive").SerializeToString()
    upload = PUBLISH.methods_by_name["UploadSource"]
    await assert_refused_as_malformed(replica.address, TOKEN, upload, first, NOT_PROTOBUF)


class BuggyService(PublishServiceServicer):
    async def GetApp(self, request, context):
        raise KeyError("a private detail")

    async def UploadSource(self, requests, context):
        raise KeyError("a private detail")

    async def WatchApp(self, request, context):
        raise KeyError("a private detail")
        yield

    async def ListApps(self, request, context):
        return "not a message"

    async def WatchDeployment(self, request, context):
        yield "not a message"

    async def ListVariables(self, request, context):
        return publish_pb2.GetAppResponse.FromString(NOT_PROTOBUF)

    async def GetDeployment(self, request, context):
        cancelled = asyncio.get_running_loop().create_future()
        cancelled.cancel()
        await cancelled


@asynccontextmanager
async def serving(service):
    address, authorize = free_address(), service_tokens_only([TOKEN], "token")
    server = Server(
        PUBLISH.full_name, address, Settings(), authorize, lambda to: add_PublishServiceServicer_to_server(service, to)
    )
    await server.start()
    try:
        yield address
    finally:
        await server.stop(0)


@pytest.mark.parametrize("name", [name for name in vars(BuggyService) if name[0].isupper()])
async def test_a_bug_in_the_server_is_internal_with_a_reason(name):
    async with serving(BuggyService()) as address:
        error = await failure_of(address, TOKEN, PUBLISH.methods_by_name[name], [b""])
    assert error.code() == grpc.StatusCode.INTERNAL
    assert detail_of(error, ErrorInfo) == ErrorInfo(reason="INTERNAL_ERROR", domain="shiponce")
    assert "private" not in error.details()
