"""Publish ends a deployment on some status codes, so a call that gets one of them must have changed nothing."""

from contextlib import nullcontext

import grpc
import pytest

from shiponce.orchestrator.server import running
from shiponce.rpc.errors import Refusal
from tests.system.orchestrator.asking import bad_requests_change_nothing

CODES = grpc.StatusCode
NO_EFFECT = [CODES.INVALID_ARGUMENT, CODES.UNIMPLEMENTED, CODES.UNAUTHENTICATED, CODES.PERMISSION_DENIED]


async def test_a_bad_request_changes_nothing(serving, caller, scripted, get):
    await bad_requests_change_nothing(caller, await scripted(""))
    assert (await get()).text == "page"


class RefusingBackend:
    """Refuses either as it is called, or only once it has accepted the call and its responses are read."""

    def __init__(self, code, after_accepting):
        self._refusal, self._after_accepting = Refusal(code, "the reason"), after_accepting

    async def release(self, request):
        if not self._after_accepting:
            raise self._refusal
        return self._responses()

    remove = release

    async def _responses(self):
        raise self._refusal
        yield


@pytest.mark.parametrize(
    ("code", "after_accepting", "expected"),
    [
        *((code, False, code) for code in NO_EFFECT),
        *((code, True, CODES.INTERNAL) for code in NO_EFFECT),
        (CODES.FAILED_PRECONDITION, True, CODES.FAILED_PRECONDITION),
    ],
)
async def test_an_accepted_call_never_claims_to_have_changed_nothing(
    local_settings, caller, code, after_accepting, expected
):
    async with running(local_settings, lambda _: nullcontext(RefusingBackend(code, after_accepting))):
        for call in (caller.release(1, "artifact"), caller.remove(1)):
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await call.until()
            assert refusal.value.code() == expected and "the reason" in refusal.value.details()
