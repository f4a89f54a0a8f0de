"""Tells a person or an agent what to do next, given anything that the SDK returns or raises."""

from dataclasses import dataclass
from enum import StrEnum

from shiponce.client import errors
from shiponce.client.results import AlreadyPublishing, Outcome, Started
from shiponce.v1 import deployment_pb2 as pb


class Action(StrEnum):
    """The kinds of next step, for a program to branch on."""

    DONE = "done"
    WAIT = "wait"
    WAIT_THEN_PUBLISH = "wait_then_publish"
    FOLLOW_REPLACEMENT = "follow_replacement"
    FIX_SOURCE = "fix_source"
    PUBLISH_AGAIN = "publish_again"
    CHOOSE_SLUG = "choose_slug"
    FIX_REQUEST = "fix_request"
    GET_TOKEN = "get_token"
    READ_STATUS = "read_status"
    RETRY = "retry"
    STOP = "stop"


@dataclass(frozen=True)
class NextAction:
    """What to do next: an `action` for programs, and a `sentence` for people and agents."""

    action: Action
    # Written by the SDK. It never quotes a build's output, so it is safe to give to an agent as an instruction.
    sentence: str


OPERATOR_STEPPED_IN = NextAction(
    Action.STOP,
    "An operator has rolled the app back or suspended it, so your changes are not live. Ask before you resend them.",
)

_BY_FAILURE_KIND = {
    pb.FAILURE_KIND_BUILD: NextAction(
        Action.FIX_SOURCE, "The build failed. Read the end of its log, fix the source, then publish again."
    ),
    pb.FAILURE_KIND_UNHEALTHY: NextAction(
        Action.FIX_SOURCE,
        "The app did not become healthy. Read the end of its log, fix the source, then publish again.",
    ),
}

_VERBS = {
    pb.OPERATION_ROLLBACK: "Roll back",
    pb.OPERATION_RENAME: "Rename",
    pb.OPERATION_DELETE: "Delete",
    pb.OPERATION_SUSPEND: "Suspend",
    pb.OPERATION_RESUME: "Resume",
}

# The first matching entry is used, so a subclass must come before its base class.
_BY_ERROR: list[tuple[type[errors.ShiponceError], Action, str]] = [
    (errors.SlugTaken, Action.CHOOSE_SLUG, "That slug is not available. Pick another, and change nothing else."),
    (errors.LogExpired, Action.READ_STATUS, "The log is no longer kept. Read the status instead."),
    (errors.AppSuspended, Action.STOP, "An operator has suspended the app. Do not edit files or retry. Tell the user."),
    (errors.AppFrozen, Action.STOP, "An operator has frozen the app. Do not edit files or retry. Tell the user."),
    (errors.TenantLimitReached, Action.STOP, "The account is at a limit. Do not retry. Tell the user what it is."),
    (errors.OutOfRange, Action.READ_STATUS, "The log has no such sequence. Read the status, and watch from there."),
    (errors.FailedPrecondition, Action.READ_STATUS, "The app's state does not allow this. Read its status first."),
    (errors.Unauthenticated, Action.GET_TOKEN, "The token is wrong or has expired. Get a new one, then try again."),
    (errors.PermissionDenied, Action.GET_TOKEN, "The token does not allow this. Ask for one that does."),
    (
        errors.InternalError,
        Action.STOP,
        "The service had an internal error. Do not edit files and do not retry. Report it to whoever runs the service.",
    ),
    (errors.NoService, Action.FIX_REQUEST, "No service is set up. Start one or give its address, as the error says."),
    (errors.Unavailable, Action.RETRY, "The service did not answer. Change nothing, and repeat the call shortly."),
    (errors.BadSource, Action.FIX_SOURCE, "The files cannot be packed. Fix what the error names, then publish again."),
    (errors.LimitExceeded, Action.FIX_REQUEST, "A limit was reached. Do as the error says, then try again."),
    (errors.NotFound, Action.FIX_REQUEST, "There is no such app, deployment or source. Check the id."),
    (errors.ShiponceError, Action.FIX_REQUEST, "Correct what the error names. The same call would fail again."),
]


def next_action(
    subject: Started | AlreadyPublishing | Outcome | pb.Deployment | pb.StateChange | errors.ShiponceError,
) -> NextAction:
    """Says what to do after a result, an outcome, a deployment's current state or an error."""
    match subject:
        case errors.TenantLimitReached() if subject.retry_seconds is not None:
            return NextAction(
                Action.RETRY,
                f"The account is at a limit. Change nothing, and repeat the call in {subject.retry_seconds:.0f} s.",
            )
        case errors.ShiponceError():
            return next(NextAction(action, text) for kind, action, text in _BY_ERROR if isinstance(subject, kind))
        case AlreadyPublishing(same_inputs=True):
            return NextAction(
                Action.WAIT,
                f"The same change is already being published, and nothing failed. Wait for deployment "
                f"{subject.deployment_id}. Do not edit files and do not retry.",
            )
        case AlreadyPublishing():
            return NextAction(
                Action.WAIT_THEN_PUBLISH,
                f"Another change is already being published, and nothing failed. Wait for deployment "
                f"{subject.deployment_id}. Do not edit files and do not retry until it ends; then send yours again.",
            )
        case Outcome(same_inputs=False) if subject.deployment.forced:
            return OPERATOR_STEPPED_IN
        case Outcome(same_inputs=False):
            return NextAction(
                Action.PUBLISH_AGAIN,
                "Another deployment ran, and your changes are not live. Send them again as they are.",
            )
        case Started() | Outcome():
            return _for_state(subject.deployment)
        case _:
            return _for_state(subject)


def _for_state(current: pb.Deployment | pb.StateChange) -> NextAction:
    if current.replaced_by:
        return NextAction(
            Action.FOLLOW_REPLACEMENT, f"Deployment {current.replaced_by} replaced it. Wait for that one."
        )
    if current.state == pb.DEPLOYMENT_STATE_SUCCEEDED:
        return NextAction(Action.DONE, "It succeeded. There is nothing more to do.")
    if current.state == pb.DEPLOYMENT_STATE_CANCELLED:
        return NextAction(Action.STOP, "It was cancelled, and nothing changed. Repeat it only if it is still wanted.")
    if current.state == pb.DEPLOYMENT_STATE_FAILED:
        if current.failure.kind in _BY_FAILURE_KIND:
            return _BY_FAILURE_KIND[current.failure.kind]
        if isinstance(current, pb.Deployment) and (verb := _VERBS.get(current.operation)):
            if current.failure.release_lost:
                return NextAction(
                    Action.READ_STATUS,
                    "That release is lost, so do not repeat this. Publish its source, or choose a release that the "
                    "app's history still shows as kept.",
                )
            verb = "Purge" if current.purge else verb
            return NextAction(Action.RETRY, f"The platform failed, not the app. {verb} again, as a new request.")
        return NextAction(Action.PUBLISH_AGAIN, "The platform failed, not the app. Publish again unchanged.")
    if isinstance(current, pb.Deployment) and current.waiting_for_slot:
        return NextAction(Action.WAIT, "It is waiting for a build slot. Wait on. Do not edit files and do not retry.")
    return NextAction(Action.WAIT, "It is in progress. Wait for it to end. Do not edit files and do not retry.")
