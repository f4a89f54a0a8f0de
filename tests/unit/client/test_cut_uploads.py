"""When a cut-off upload is blamed on a proxy. Real proxies are in tests/system/proxies, where the order is chance."""

import time

import grpc
import pytest

from shiponce.client import LimitExceeded, Unavailable
from shiponce.client.cut_uploads import CutDetector


def failure(code, details):
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)


CUT = failure(grpc.StatusCode.INTERNAL, "Received RST_STREAM with error code 2")
SMALL_CALL_RESULTS = {
    "up": failure(grpc.StatusCode.INVALID_ARGUMENT, "project_id is missing."),
    "down": failure(grpc.StatusCode.UNAVAILABLE, "Received http2 header with status: 502"),
}


class Service:
    state = "up"

    async def call(self, method, request, timeout):
        raise SMALL_CALL_RESULTS[self.state]


@pytest.mark.parametrize(
    ("states_after_each_cut", "last_error"),
    [
        (["up", "up"], LimitExceeded),
        (["down", "up"], Unavailable),  # Both tries may have met an outage that has just ended.
        (["up", "down"], Unavailable),
        (["up", "down", "up"], Unavailable),
        (["down", "up", "up"], LimitExceeded),
    ],
)
async def test_a_proxy_is_blamed_only_if_the_service_answered_before_and_after_a_cut(states_after_each_cut, last_error):
    service = Service()
    detector = CutDetector(service)
    errors = []
    for state in states_after_each_cut:
        service.state = state
        errors.append(type(await detector.error_for(CUT, time.monotonic())))
    assert errors == [Unavailable] * (len(errors) - 1) + [last_error]
