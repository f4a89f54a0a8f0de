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
    WAIT_THEN_RETRY = "wait_then_retry"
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

# A caller that asked for one of these must never be told to publish, because that would change what is live.
_NOT_TO_BE_PUBLISHED = {
    pb.OPERATION_PREVIEW,
    pb.OPERATION_PROMOTE,
    pb.OPERATION_REMOVE_PREVIEW,
    pb.OPERATION_ADD_DOMAIN,
    pb.OPERATION_REMOVE_DOMAIN,
    pb.OPERATION_IMPORT_DATA,
}

_BY_FAILURE_KIND = {
    pb.FAILURE_KIND_BUILD: NextAction(
        Action.FIX_SOURCE, "The build failed. Read the end of its log, fix the source, then publish again."
    ),
    pb.FAILURE_KIND_UNHEALTHY: NextAction(
        Action.FIX_SOURCE,
        "The app did not become healthy, or its release step failed. Read the end of its log, fix the source, then "
        "publish again.",
    ),
}

# For these operations, this replaces the advice of `_BY_FAILURE_KIND`.
_APP_FAULT_BY_OPERATION = {
    pb.OPERATION_PREVIEW: NextAction(
        Action.FIX_SOURCE,
        "The preview failed, and the live app is unchanged. Read the end of its log, fix the source, then preview "
        "again. A preview gets no secret that is not marked for previews.",
    ),
    pb.OPERATION_PROMOTE: NextAction(
        Action.FIX_SOURCE,
        "The preview's build failed with the live variables and data, so it is not live. Read the end of the log, "
        "fix the source or the variables, then preview and promote again.",
    ),
    pb.OPERATION_ADD_DOMAIN: NextAction(
        Action.FIX_SOURCE,
        "The app does not accept that host name. Fix what the failure names, publish, then add the domain again.",
    ),
    pb.OPERATION_IMPORT_DATA: NextAction(
        Action.FIX_REQUEST,
        "The archive cannot be used, or the app did not start with it. The data is as it was. Import another archive.",
    ),
}

_VERBS = {
    pb.OPERATION_ROLLBACK: "Roll back",
    pb.OPERATION_RENAME: "Rename",
    pb.OPERATION_DELETE: "Delete",
    pb.OPERATION_SUSPEND: "Suspend",
    pb.OPERATION_RESUME: "Resume",
    pb.OPERATION_PREVIEW: "Preview",
    pb.OPERATION_PROMOTE: "Promote",
    pb.OPERATION_REMOVE_PREVIEW: "Remove the preview",
    pb.OPERATION_ADD_DOMAIN: "Add the domain",
    pb.OPERATION_REMOVE_DOMAIN: "Remove the domain",
    pb.OPERATION_IMPORT_DATA: "Import the data",
}

# Some platform failures would only happen again, and nothing but their message tells them apart. The advice names each
# one, and does not say to obey the message, because that may quote what a script printed.
_IF_SLUG_IS_IN_USE = "If the failure says that another app has the slug, choose another slug."
_WHEN_NOT_TO_REPEAT = {
    pb.OPERATION_RENAME: _IF_SLUG_IS_IN_USE,
    pb.OPERATION_PREVIEW: "If the failure says that the app has too many previews, remove some, then preview again.",
    pb.OPERATION_ADD_DOMAIN: (
        "If the failure says that another app or the platform has that host, free it first or choose another."
    ),
    pb.OPERATION_IMPORT_DATA: (
        "If the failure says that the earlier data could not be put back, import nothing, and tell the operator."
    ),
}

# The first matching entry is used, so a subclass must come before its base class.
_BY_ERROR: list[tuple[type[errors.ShiponceError], Action, str]] = [
    (errors.SlugTaken, Action.CHOOSE_SLUG, "That slug is not available. Pick another, and change nothing else."),
    (errors.DomainTaken, Action.STOP, "Another project has that domain. Do not retry. Tell the user."),
    (
        errors.DomainNotVerified,
        Action.STOP,
        "Ask the domain's owner to create the DNS record that the error names. Once it exists, add the domain again.",
    ),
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
    (errors.NotFound, Action.FIX_REQUEST, "There is no such app, deployment, source, preview or domain. Check the id."),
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
        case AlreadyPublishing(same_inputs=True, asked=pb.OPERATION_PREVIEW):
            return NextAction(
                Action.WAIT,
                f"The same preview is already being built, and nothing failed. Wait for deployment "
                f"{subject.deployment_id}. Do not edit files and do not retry.",
            )
        case AlreadyPublishing(same_inputs=True):
            return NextAction(
                Action.WAIT,
                f"The same change is already being published, and nothing failed. Wait for deployment "
                f"{subject.deployment_id}. Do not edit files and do not retry.",
            )
        case AlreadyPublishing():
            return NextAction(
                Action.WAIT_THEN_RETRY if subject.asked in _NOT_TO_BE_PUBLISHED else Action.WAIT_THEN_PUBLISH,
                f"Another change is already being published, and nothing failed. Wait for deployment "
                f"{subject.deployment_id}. Do not edit files and do not retry until it ends; then send yours again.",
            )
        case Outcome(same_inputs=False) if subject.deployment.forced:
            return OPERATOR_STEPPED_IN
        case Outcome() if is_stopped_by_cut_off(subject):
            return _after_cut_off(subject.deployment)
        case Outcome(same_inputs=False) if subject.asked in _NOT_TO_BE_PUBLISHED:
            return NextAction(Action.RETRY, "Another deployment ran, and yours did not. Send the same request again.")
        case Outcome(same_inputs=False):
            return NextAction(
                Action.PUBLISH_AGAIN,
                "Another deployment ran, and your changes are not live. Send them again as they are.",
            )
        case Started() | Outcome():
            return _for_state(subject.deployment)
        case _:
            return _for_state(subject)


def is_stopped_by_cut_off(outcome: Outcome) -> bool:
    """Whether a release step was cut off that this caller must not run again, whoever started it.

    A preview's step never touches the live data, so it stops only a caller who asked for a preview.
    """
    ended = outcome.deployment
    if ended.operation == pb.OPERATION_PREVIEW and not outcome.same_inputs and outcome.asked != pb.OPERATION_PREVIEW:
        return False
    return ended.failure.release_step_cut_off


def _for_state(current: pb.Deployment | pb.StateChange) -> NextAction:
    # A state change does not say what its deployment does.
    deployment = current if isinstance(current, pb.Deployment) else pb.Deployment()
    if current.failure.release_step_cut_off:
        return _after_cut_off(deployment)
    if current.replaced_by:
        return NextAction(
            Action.FOLLOW_REPLACEMENT, f"Deployment {current.replaced_by} replaced it. Wait for that one."
        )
    if current.state == pb.DEPLOYMENT_STATE_SUCCEEDED and deployment.operation == pb.OPERATION_PREVIEW:
        return NextAction(Action.DONE, "The preview succeeded. It is not live: only a promote makes it so.")
    if current.state == pb.DEPLOYMENT_STATE_SUCCEEDED:
        return NextAction(Action.DONE, "It succeeded. There is nothing more to do.")
    if current.state == pb.DEPLOYMENT_STATE_CANCELLED:
        return NextAction(Action.STOP, "It was cancelled, and nothing changed. Repeat it only if it is still wanted.")
    if current.state == pb.DEPLOYMENT_STATE_FAILED:
        return _for_failure(current.failure, deployment)
    if deployment.waiting_for_slot:
        return NextAction(Action.WAIT, "It is waiting for a build slot. Wait on. Do not edit files and do not retry.")
    return NextAction(Action.WAIT, "It is in progress. Wait for it to end. Do not edit files and do not retry.")


def _after_cut_off(deployment: pb.Deployment) -> NextAction:
    if deployment.operation == pb.OPERATION_PREVIEW:
        return NextAction(
            Action.STOP,
            "The preview's release step was cut off. The live app and its data folder were not touched. Do not preview "
            "again until a person has checked any database that the preview's variables name.",
        )
    return NextAction(
        Action.STOP,
        "The release step was cut off, so a migration may be half done. Do not publish, promote or retry. "
        "Ask a person to check the app's data first.",
    )


def _for_failure(failure: pb.Failure, deployment: pb.Deployment) -> NextAction:
    if failure.kind in _BY_FAILURE_KIND:
        return _APP_FAULT_BY_OPERATION.get(deployment.operation, _BY_FAILURE_KIND[failure.kind])
    if deployment.operation not in _VERBS:
        sentence = f"The platform failed, not the app. {_IF_SLUG_IS_IN_USE} Otherwise, publish again unchanged."
        return NextAction(Action.PUBLISH_AGAIN, sentence)
    if failure.release_lost and deployment.operation in (pb.OPERATION_PREVIEW, pb.OPERATION_PROMOTE):
        return NextAction(Action.READ_STATUS, "That preview's build is lost. Make a new preview of its source.")
    if failure.release_lost:
        return NextAction(
            Action.READ_STATUS,
            "That release is lost, so do not repeat this. Publish its source, or choose a release that the "
            "app's history still shows as kept.",
        )
    verb = "Purge" if deployment.purge else _VERBS[deployment.operation]
    if exception := _WHEN_NOT_TO_REPEAT.get(deployment.operation):
        verb = f"{exception} Otherwise, {verb.lower()}"
    return NextAction(Action.RETRY, f"The platform failed, not the app. {verb} again, as a new request.")
