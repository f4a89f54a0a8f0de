"""An internal error of the service is reported at once. The same status from a broken connection is retried."""

import asyncio
import io
from contextlib import asynccontextmanager

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import RequestReceived

from shiponce.client import Action, ConfigurationError, InternalError, Source, Unavailable, next_action
from shiponce.client.errors import DETAILS_KEY
from shiponce.rpc.errors import Refusal
from shiponce.v1 import publish_pb2

# What `shiponce/rpc/guard.py` sends in the first release, with no details.
FIRST_RELEASE_MESSAGE = "The service failed. Try again; if it lasts, read the service's log."

CALLS = {
    "read": lambda client: client.get_app("shop"),
    "publish": lambda client: client.publish("shop", Source(reference="v1")),
    "upload": lambda client: client.upload(io.BytesIO(b"archive")),
    "watch": lambda client: anext(client.watch("dep-1")),
    "watch_app": lambda client: anext(client.watch_app("shop")),
    "follow": lambda client: client.follow("dep-1"),
}


def error_info(reason, domain):
    status = status_pb2.Status(code=grpc.StatusCode.INTERNAL.value[0])
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain=domain))
    return ((DETAILS_KEY, status.SerializeToString()),)


@asynccontextmanager
async def failing_server(code, message, trailers=()):
    """Ends every call with one status. Yields its address and the list of calls that it has had."""
    calls = []

    async def fail(requests, context):
        calls.append([request async for request in requests])
        await context.abort(code, message, trailers)

    service = publish_pb2.DESCRIPTOR.services_by_name["PublishService"]
    handlers = dict.fromkeys(service.methods_by_name, grpc.stream_stream_rpc_method_handler(fail))
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service.full_name, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"127.0.0.1:{port}", calls
    finally:
        await server.stop(None)


@asynccontextmanager
async def resetting_proxy():
    """Answers every call with RST_STREAM, as a proxy does when it loses its connection to the service."""
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        connection = H2Connection(H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := await reader.read(1 << 16):
            for event in connection.receive_data(data):
                if isinstance(event, RequestReceived):
                    connection.reset_stream(event.stream_id, ErrorCodes.INTERNAL_ERROR)
            writer.write(connection.data_to_send())

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            for writer in writers:
                writer.close()


async def assert_retried_as_an_outage(connect, address, call, caplog):
    caplog.set_level("INFO", "shiponce.client")
    with pytest.raises(Unavailable, match="is unavailable, after") as raised:
        await CALLS[call](connect(address, retry_seconds=0.05, reconnect_seconds=0.05))
    assert not isinstance(raised.value, InternalError)
    assert f"Trying {address} again" in caplog.text
    return raised.value


async def test_errors_of_the_real_service_are_reported_without_a_retry(connect, cluster, replica, caplog):
    caplog.set_level("INFO", "shiponce.client")
    client = connect(retry_seconds=5, reconnect_seconds=5)
    deployment = await replica.deploy()
    await cluster.sql("ALTER TABLE events RENAME TO hidden_events")
    await cluster.sql("ALTER TABLE sources ADD CONSTRAINT refuse CHECK (false)")

    with pytest.raises(InternalError, match="Ask whoever runs it to read its log") as raised:
        await client.publish("shop", Source(reference="v2"))
    with pytest.raises(InternalError):
        await client.upload(io.BytesIO(bytes(4 << 20)))
    with pytest.raises(InternalError):
        await anext(client.watch(deployment.id))
    assert "Trying" not in caplog.text

    # A program that catches Unavailable still catches it, and can repeat the call safely.
    error = raised.value
    assert isinstance(error, Unavailable) and error.code == grpc.StatusCode.INTERNAL
    assert next_action(error).action == Action.STOP
    await cluster.sql("ALTER TABLE hidden_events RENAME TO events")
    assert error.request_id
    assert (await client.publish("shop", Source(reference="v2"), request_id=error.request_id)).started


@pytest.mark.parametrize(
    ("message", "trailers"),
    [("Any words.", error_info("INTERNAL_ERROR", "shiponce")), (FIRST_RELEASE_MESSAGE, ())],
    ids=["with a reason", "first release"],
)
async def test_every_kind_of_call_is_tried_once(connect, message, trailers):
    async with failing_server(grpc.StatusCode.INTERNAL, message, trailers) as (address, calls):
        client = connect(address, retry_seconds=1, reconnect_seconds=1)
        for call in CALLS.values():
            with pytest.raises(InternalError) as raised:
                await call(client)
            assert message in str(raised.value)
        assert len(calls) == len(CALLS)


async def test_a_reset_stream_is_an_outage(connect, caplog):
    async with resetting_proxy() as address:
        for call in CALLS:
            caplog.clear()
            error = await assert_retried_as_an_outage(connect, address, call, caplog)
            assert error.code == grpc.StatusCode.INTERNAL


async def test_a_status_that_a_proxy_made_up_is_an_outage(connect, caplog):
    for code, trailers in (
        (grpc.StatusCode.INTERNAL, ()),
        (grpc.StatusCode.UNKNOWN, ()),
        (grpc.StatusCode.INTERNAL, error_info("INTERNAL_ERROR", "proxy.example.com")),
    ):
        async with failing_server(code, "upstream connection ended", trailers) as (address, _):
            await assert_retried_as_an_outage(connect, address, "read", caplog)


async def test_only_a_server_that_lacks_a_call_is_taken_for_the_wrong_address(connect, client, replica, orchestrator):
    with pytest.raises(ConfigurationError, match="Check that the address"):
        await connect(orchestrator.address).list_apps()

    async def keep_output_elsewhere(request, context):
        raise Refusal(grpc.StatusCode.UNIMPLEMENTED, "no such call")

    await replica.deploy()
    await orchestrator.stop()
    orchestrator.GetOutput = keep_output_elsewhere
    await orchestrator.start()
    with pytest.raises(ConfigurationError, match=r"^This platform keeps .* Ask its operator\.$"):
        await client.get_output("shop")


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("Method not found!", "too old to build without the cache"),
        ("Received http2 header with status: 404", "It has no route for this call"),
    ],
    ids=["old server", "proxy"],
)
async def test_a_proxys_404_is_not_taken_for_a_server_that_is_too_old(connect, message, advice):
    # gRPC gives both the same code.
    async with failing_server(grpc.StatusCode.UNIMPLEMENTED, message) as (address, _):
        with pytest.raises(ConfigurationError, match=advice) as raised:
            await connect(address).publish("shop", Source(reference="v1"), no_cache=True)
    assert raised.value.code == grpc.StatusCode.UNIMPLEMENTED
