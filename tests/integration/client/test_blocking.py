"""The blocking client needs no event loop, and is not disturbed by one."""

import asyncio
import inspect
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from shiponce.client import AsyncClient, Client, DeploymentEvent
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED
from shiponce.v1.publish_pb2_grpc import PublishServiceServicer, add_PublishServiceServicer_to_server


class Service(PublishServiceServicer):
    """The log of "ended" has two events. That of any other deployment has one, and then stays open."""

    def __init__(self):
        self.stream_closed = threading.Event()

    def GetApp(self, request, context):
        return wire.GetAppResponse(app={"project_id": request.project_id})

    def GetDeployment(self, request, context):
        return wire.GetDeploymentResponse(deployment={"id": request.deployment_id})

    def WatchDeployment(self, request, context):
        context.add_callback(self.stream_closed.set)
        yield wire.WatchDeploymentResponse(events=[DeploymentEvent(sequence=1, log_line={"text": "a line"})])
        if request.deployment_id == "ended":
            end = DeploymentEvent(sequence=2, state_change={"state": DEPLOYMENT_STATE_SUCCEEDED})
            yield wire.WatchDeploymentResponse(events=[end])
        self.stream_closed.wait(60)


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def blocking_client(service):
    server = grpc.server(ThreadPoolExecutor(4))
    add_PublishServiceServicer_to_server(service, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}", token="secret") as client:
        yield client
    server.stop(None)


def test_a_watch_outlives_the_event_loop_that_it_began_in(blocking_client):
    async def begin():
        assert blocking_client.get_app("shop").project_id == "shop"
        events = blocking_client.watch("ended")
        assert next(events).sequence == 1
        return events

    assert [event.sequence for event in asyncio.run(begin())] == [2]


def test_threads_share_one_client(blocking_client):
    names = [f"app-{number}" for number in range(50)]
    with ThreadPoolExecutor(8) as threads:
        assert [app.project_id for app in threads.map(blocking_client.get_app, names)] == names


def test_ctrl_c_interrupts_a_wait_and_closes_its_stream(blocking_client, service):
    # A test run in the background inherits SIG_IGN.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    ctrl_c = threading.Thread(target=signal.pthread_kill, args=(threading.get_ident(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            blocking_client.follow("running", on_events=lambda *_: ctrl_c.start())
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert service.stream_closed.wait(30)
    assert blocking_client.get_app("shop").project_id == "shop"


def test_both_clients_take_the_same_arguments():
    for name in (name for name in dir(Client) if not name.startswith("_")):
        blocking, asynchronous = (inspect.signature(getattr(each, name)) for each in (Client, AsyncClient))
        assert blocking.parameters == asynchronous.parameters, name
