"""Notices when a proxy keeps cutting off an upload, so that it is not retried as if there were an outage."""

import time

import grpc

from shiponce.client import proxy_answers
from shiponce.client.errors import LimitExceeded, Unavailable, translate
from shiponce.client.retrying import CALL_SECONDS
from shiponce.client.transport import Transport
from shiponce.v1.publish_pb2 import GetAppRequest

# grpc.aio sometimes replaces a call's real status with this text, which says nothing about who ended the call.
_STATUS_OVERWRITTEN = "Internal error from Core"


class CutDetector:
    """Translates the errors of one upload's tries.

    An outage behind a proxy can look like a cut, so each cut is followed by a small call, and counts only if the
    service answers that. One cut may still be chance, such as a replica that died. If the next try is cut too, the
    service answered both before and after it, so the proxy objects to the upload itself.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._cuts_in_a_row = 0

    async def error_for(self, failed: grpc.RpcError, start_time: float) -> Exception:
        """Returns the error of a try that began at `start_time` on the monotonic clock."""
        seconds = time.monotonic() - start_time
        error = translate(failed)
        if failed.details() == _STATUS_OVERWRITTEN:
            return error
        advice = proxy_answers.advice_if_upload_was_cut(failed.details() or "")
        if not isinstance(error, Unavailable) or advice is None:
            self._cuts_in_a_row = 0
            return error
        if other_problem := await self._problem_with_small_call():
            self._cuts_in_a_row = 0
            return other_problem
        self._cuts_in_a_row += 1
        if self._cuts_in_a_row == 1:
            return error
        return LimitExceeded(
            f"The upload was cut off twice, the second time after {seconds:.1f} s, although the service answers small "
            f"calls. A proxy in front of it is the likely cause. {advice}"
        )

    async def _problem_with_small_call(self) -> Exception | None:
        """Returns None if the service itself answers. It refuses this empty request, whatever the token's scope."""
        try:
            await self._transport.call("GetApp", GetAppRequest(), CALL_SECONDS)
        except grpc.RpcError as failed:
            error = translate(failed)
            if isinstance(error, Unavailable) or proxy_answers.http_status(failed.details() or "") is not None:
                return error
        return None
