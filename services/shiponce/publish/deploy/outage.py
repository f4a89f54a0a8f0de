"""Keeps track of the failed calls for one piece of work, and words what the logs say about them."""

import time
from typing import NamedTuple

import grpc
import structlog

from shiponce.publish import metrics

log = structlog.get_logger()

MAX_DETAIL_CHARACTERS = 500
# With these, the orchestrator says that it has turned the call down and changed nothing. orchestrator.proto promises
# that. Sending the same call again helps only once an operator has fixed the cause.
_REFUSAL_CODES = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)


class FailedCall(NamedTuple):
    """A call to the orchestrator that ended without an outcome."""

    code: grpc.StatusCode
    details: str

    @property
    def is_refusal(self) -> bool:
        return self.code in _REFUSAL_CODES

    @property
    def cause(self) -> str:
        """The code and the details, as one short line of printable text."""
        details = "".join(one if one.isprintable() else " " for one in self.details[:MAX_DETAIL_CHARACTERS])
        return f"{self.code.name}: {details}" if details else self.code.name


class Outage:
    """Measures how long the work has made no progress. Close it when the work ends.

    Only progress ends an outage. An orchestrator that answers and then fails each time counts as down, and the log
    does not grow with each try.
    """

    def __init__(self, deployment_id: str) -> None:
        self._deployment_id = deployment_id
        self.call_was_answered = False  # Whether the latest call has had any response.
        self._began: float | None = None  # This is None while the work makes progress.
        self._log_says_down = False
        # The log said that the orchestrator was back, and it then failed with no progress. While this is set, the log
        # does not say so again.
        self._failed_again_without_progress = False
        self._logged_refusals: set[grpc.StatusCode] = set()
        self._current_refusal: grpc.StatusCode | None = None

    def close(self) -> None:
        self._set_current_refusal(None)

    @property
    def seconds(self) -> float:
        return 0 if self._began is None else time.monotonic() - self._began

    def note_answer(self, made_progress: bool) -> bool:
        """Returns whether the deployment's log should now say that the orchestrator is back."""
        self.call_was_answered = True
        if made_progress:
            self._began = None
            self._failed_again_without_progress = False
            self._set_current_refusal(None)
        if not self._log_says_down or self._failed_again_without_progress:
            return False
        self._log_says_down = False
        return True

    def note_failure(self, call: FailedCall, made_progress: bool) -> str | None:
        """Returns the line to add to the deployment's log, unless the log says so already."""
        log_said_up = not self._log_says_down
        self._log_says_down = True
        if made_progress or self._began is None:
            self._began = time.monotonic()
            self._failed_again_without_progress = False
        elif log_said_up:
            self._failed_again_without_progress = True

        if call.is_refusal:
            return self._note_refusal(call)
        if not log_said_up:
            return None
        log.warning("orchestrator call failed", deployment_id=self._deployment_id, cause=call.cause)
        # The details of such a failure name the platform's addresses, so only the operator sees them.
        return f"The orchestrator is unreachable ({call.code.name}). Retrying."

    def _note_refusal(self, call: FailedCall) -> str | None:
        self._set_current_refusal(call.code)
        if call.code in self._logged_refusals:
            return None
        self._logged_refusals.add(call.code)
        log.error("orchestrator keeps refusing a release", deployment_id=self._deployment_id, cause=call.cause)
        return (
            f"The orchestrator refuses this deployment ({call.cause}). An earlier try may have taken effect, so it is "
            "retried until the orchestrator accepts it. Tell the platform's operator."
        )

    def _set_current_refusal(self, code: grpc.StatusCode | None) -> None:
        if self._current_refusal:
            metrics.REFUSED_RELEASES.labels(self._current_refusal.name).dec()
        if code:
            metrics.REFUSED_RELEASES.labels(code.name).inc()
        self._current_refusal = code
