"""The blocking client against a scripted channel."""

from concurrent.futures import ThreadPoolExecutor

import grpc_testing
import pytest
from grpc import StatusCode

from shiponce.client import Client, ConfigurationError, DeploymentEvent, NotFound, Source, Unavailable
from shiponce.client.retrying import Backoff
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_BUILDING, DEPLOYMENT_STATE_SUCCEEDED
from tests.support.waiting import until

SERVICE = wire.DESCRIPTOR.services_by_name["PublishService"]
END = 5


class Script:
    def __init__(self, **options):
        self.channel = grpc_testing.channel([SERVICE], grpc_testing.strict_real_time())
        self.client = Client(channel=self.channel, token="secret", **options)
        self.pool = ThreadPoolExecutor(1)
        self.seen = []

    def watch(self, **options):
        def read_all():
            for event in self.client.watch("dep-1", **options):
                self.seen.append(event.sequence)
            return self.seen

        return self.pool.submit(read_all)

    def stream(self, after, *batches, code=None):
        metadata, request, rpc = self.channel.take_unary_stream(SERVICE.methods_by_name["WatchDeployment"])
        assert request.after_sequence == after
        assert ("authorization", "Bearer secret") in metadata
        for batch in batches:
            events = [DeploymentEvent(sequence=n, log_line={"text": "a line"}) for n in batch]
            for event in events:
                if event.sequence == END:
                    event.state_change.state = DEPLOYMENT_STATE_SUCCEEDED
            rpc.send_response(wire.WatchDeploymentResponse(events=events))
        if code:
            rpc.terminate((), code, "scripted")
        return rpc

    def answer(self, method, response=None, code=StatusCode.OK):
        _, request, rpc = self.channel.take_unary_unary(SERVICE.methods_by_name[method])
        request_id = getattr(request, "request_id", None)
        rpc.terminate(response, (), code, "scripted")
        return request_id


@pytest.fixture
def make_script():
    scripts = []
    yield lambda **options: scripts.append(Script(**options)) or scripts[-1]
    for script in scripts:
        script.client.close()
        script.pool.shutdown(wait=False)


@pytest.fixture
def script(make_script):
    return make_script()


@pytest.mark.parametrize("code", ["UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN", "OK"])
def test_a_stream_that_ends_early_resumes_from_the_last_event(script, code):
    seen = script.watch()
    rpc = script.stream(0, [1, 2], [])
    until(lambda: script.seen == [1, 2])  # A failing stream drops what was not read yet.
    rpc.terminate((), StatusCode[code], "scripted")
    script.stream(2, code=StatusCode.UNAVAILABLE)
    script.stream(2, [2, 3], [4, 5])
    assert seen.result() == [1, 2, 3, 4, 5]


def test_a_gap_cancels_the_stream_and_reconnects(script):
    seen = script.watch()
    script.stream(0, [1, 3, 4]).cancelled()
    script.stream(1, [2], [3, 4, 5, 6])
    assert seen.result() == [1, 2, 3, 4, 5]


def test_an_empty_stream_is_the_end_only_if_a_snapshot_agrees(script):
    seen = script.watch(after_sequence=END)
    for state in (DEPLOYMENT_STATE_BUILDING, DEPLOYMENT_STATE_SUCCEEDED):
        script.stream(END, code=StatusCode.OK)
        script.answer("GetDeployment", wire.GetDeploymentResponse(deployment={"state": state, "last_sequence": END}))
    assert seen.result() == []


def test_a_refusal_is_not_retried(script):
    seen = script.watch()
    script.stream(0, code=StatusCode.NOT_FOUND)
    assert isinstance(seen.exception(), NotFound)


def test_a_caller_that_stops_reading_cancels_the_stream(script):
    events = script.client.watch("dep-1")
    first = script.pool.submit(next, events)
    rpc = script.stream(0, [1])
    assert first.result().sequence == 1
    events.close()
    rpc.cancelled()


def test_closing_the_client_ends_its_retries(script):
    seen = script.watch()
    rpc = script.stream(0)
    script.client.close()
    rpc.terminate((), StatusCode.CANCELLED, "closed")
    assert isinstance(seen.exception(), ConfigurationError)


def test_a_publish_is_retried_with_one_request_id_and_the_next_has_another(script):
    ids = []
    for _ in range(2):
        result = script.pool.submit(script.client.publish, "shop", Source(reference="v1"))
        ids.append(script.answer("Publish", code=StatusCode.DEADLINE_EXCEEDED))
        assert script.answer("Publish", wire.PublishResponse(deployment={"id": "dep-1"})) == ids[-1]
        assert result.result().deployment_id == "dep-1"
    assert all(ids) and ids[0] != ids[1]


def test_giving_up_tells_the_request_id(make_script):
    script = make_script(retry_seconds=0)
    result = script.pool.submit(script.client.rollback, "shop")
    request_id = script.answer("RollbackApp", code=StatusCode.UNAVAILABLE)
    assert isinstance(result.exception(), Unavailable)
    assert result.exception().request_id == request_id


def test_pauses_grow_to_a_ceiling_and_start_over_after_progress():
    backoff = Backoff("here", 1000)
    pauses = [backoff.pause_or_raise(Unavailable()) for _ in range(20)]
    assert pauses[0] <= 0.1 and all(1 <= pause <= 2 for pause in pauses[5:])
    backoff.reset()
    assert backoff.pause_or_raise(Unavailable()) <= 0.1
