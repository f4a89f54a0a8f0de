"""Prints a deployment's log as it runs, and then whether the caller's own change went live."""

from collections.abc import Mapping
from contextlib import suppress

from shiponce.cli.describing import deployment_operation
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.printer import Printer
from shiponce.cli.successes import report_success
from shiponce.client import (
    Action,
    AlreadyPublishing,
    Client,
    Deployment,
    DeploymentEvent,
    Outcome,
    Result,
    ShiponceError,
    Started,
    Unavailable,
    next_action,
    operation_name,
    state_name,
)
from shiponce.client.advice import is_stopped_by_cut_off
from shiponce.v1 import deployment_pb2 as pb

_STAGES = {
    pb.DEPLOYMENT_STATE_QUEUED: "Waiting for the running deployment to end",
    pb.DEPLOYMENT_STATE_BUILDING: "Building",
}
# Every operation passes through RELEASING. For these, the word would suggest that a release is going live.
_INSTEAD_OF_RELEASING = {
    pb.OPERATION_PREVIEW: "Starting the preview",
    pb.OPERATION_REMOVE_PREVIEW: "Removing the preview",
    pb.OPERATION_ADD_DOMAIN: "Adding the domain",
    pb.OPERATION_REMOVE_DOMAIN: "Removing the domain",
    pb.OPERATION_IMPORT_DATA: "Importing the data",
}


def report_result(
    client: Client,
    printer: Printer,
    project: str,
    result: Result,
    wait: bool,
    json_fields: Mapping[str, object] | None = None,
) -> ExitCode:
    """Prints the result of a call that starts a deployment. With `wait`, it follows the deployment to its end."""
    if isinstance(result, Started):
        verb = "Joined the same change in" if result.joined else "Started"
        printer.message(f"{verb} deployment {result.deployment_id} of {project}.")
    else:
        running = _describe_running(client, result)
        printer.message(f"{project} is already publishing: deployment {result.deployment_id} {running}.", "yellow")
    json_fields = {"project_id": project, "started": result.started, **(json_fields or {})}
    if isinstance(result, Started) and result.changed_variables:
        json_fields["changed_variables"] = result.changed_variables
    if wait:
        return follow_deployment(client, printer, result, json_fields)

    if result.same_inputs:
        printer.message(f"To follow it: shiponce watch {result.deployment_id}")
    else:
        printer.message(f"{_not_done(result.asked)}. {_run_again(printer)} once it has ended.")
    if printer.as_json:
        status = "started" if result.started else "already_publishing"
        details = {"deployment_id": result.deployment_id, "same_inputs": result.same_inputs}
        printer.json({"status": status, **json_fields, **details, "next_action": next_action(result)})
    return ExitCode.OK if result.same_inputs else ExitCode.NOT_LIVE


def follow_deployment(
    client: Client,
    printer: Printer,
    result: Result | str,
    json_fields: Mapping[str, object],
    events_as_json: bool = False,
) -> ExitCode:
    """Prints the log and the outcome. With --json, `json_fields` are added to the last document."""
    followed_id = result if isinstance(result, str) else result.deployment_id

    def on_events(deployment: Deployment, events: list[DeploymentEvent]) -> None:
        nonlocal followed_id
        followed_id = deployment.id
        if events_as_json:
            printer.json(*({"deployment_id": deployment.id, "event": event} for event in events))
        else:
            _print_events(printer, deployment, events)

    try:
        outcome = client.follow(result, on_events=on_events)
    except (KeyboardInterrupt, Unavailable):
        printer.warning(
            "\nStopped watching; nothing was cancelled."
            f"\nTo watch again: shiponce watch {followed_id}"
            f"\nTo cancel: shiponce cancel {followed_id}"
        )
        raise
    ended = outcome.deployment
    if ended.log_expired:
        printer.warning("Its log is no longer kept.")
    status, code = _status_and_exit_code(outcome)
    json_fields = {**json_fields, **_report_outcome(client, printer, outcome)}
    if printer.as_json:
        details = {"deployment_id": ended.id, "same_inputs": outcome.same_inputs, "url": "" if code else ended.url}
        printer.json(
            {"status": status, **json_fields, **details, "next_action": next_action(outcome), "deployment": ended}
        )
    return code


def _print_events(printer: Printer, deployment: Deployment, events: list[DeploymentEvent]) -> None:
    stages = _STAGES | {pb.DEPLOYMENT_STATE_RELEASING: _INSTEAD_OF_RELEASING.get(deployment.operation, "Releasing")}
    lines: list[str] = []
    for event in events:
        if event.HasField("log_line"):
            # Consecutive lines are collected and printed with one write, which is much faster for a long log.
            lines.append(event.log_line.text)
            continue
        printer.lines(lines, "    ")
        lines = []
        if event.state_change.replaced_by:
            printer.message(
                f"==> Replaced by deployment {event.state_change.replaced_by}; following that one", "yellow"
            )
        elif stage := stages.get(event.state_change.state):
            printer.message(f"==> {stage}", "cyan")
    printer.lines(lines, "    ")


def _status_and_exit_code(outcome: Outcome) -> tuple[str, ExitCode]:
    if outcome.succeeded:
        return "succeeded", ExitCode.OK
    # This comes first even for another caller's deployment, because scripts try again after the codes below.
    if is_stopped_by_cut_off(outcome):
        return "release_step_cut_off", ExitCode.RELEASE_STEP_CUT_OFF
    if not outcome.same_inputs:
        return "not_live", ExitCode.NOT_LIVE
    if outcome.deployment.state == pb.DEPLOYMENT_STATE_CANCELLED:
        return "cancelled", ExitCode.CANCELLED
    if outcome.deployment.failure.kind in (pb.FAILURE_KIND_BUILD, pb.FAILURE_KIND_UNHEALTHY):
        return "app_fault", ExitCode.APP_FAULT
    return "platform_fault", ExitCode.PLATFORM_FAULT


def _report_outcome(client: Client, printer: Printer, outcome: Outcome) -> dict[str, object]:
    """Returns any fields to add to the result in JSON."""
    ended = outcome.deployment
    if outcome.succeeded:
        return report_success(client, printer, ended)
    advice = next_action(outcome)
    if not outcome.same_inputs:
        what_ran = "ran with other files or settings" if ended.operation == outcome.asked else f"was {_kind_of(ended)}"
        printer.message(
            f"{_not_done(outcome.asked)}: deployment {ended.id} {what_ran}, and ended as {state_name(ended.state)}.",
            "yellow",
        )
        if advice.action == Action.STOP:
            printer.message(advice.sentence)
        elif outcome.asked in (pb.OPERATION_PUBLISH, pb.OPERATION_PREVIEW):
            printer.message(f"Run this again. With --queue, a {operation_name(outcome.asked)} waits for its turn.")
        else:
            printer.message(f"{_run_again(printer)}.")
    elif ended.HasField("failure"):
        printer.message(f"Failed: {ended.failure.message}", "red")
        printer.message(advice.sentence)
        if advice.action == Action.RETRY and printer.command_to_repeat:
            printer.message(f"{_run_again(printer)}.")
    else:
        printer.message("Cancelled.", "red")
    return {}


def _run_again(printer: Printer) -> str:
    return f"Run `{printer.command_to_repeat}`" if printer.command_to_repeat else "Run this again"


def _not_done(asked: pb.Operation.ValueType) -> str:
    return "Your preview was not made" if asked == pb.OPERATION_PREVIEW else "Your changes are not live"


def _kind_of(deployment: Deployment) -> str:
    if deployment.operation == pb.OPERATION_PREVIEW:
        return "only a preview"
    return f"another operation ({deployment_operation(deployment)})"


def _describe_running(client: Client, refused: AlreadyPublishing) -> str:
    if refused.same_inputs:
        return "has the same change"
    with suppress(ShiponceError):  # The refusal must be reported even if this call fails.
        if (running := client.get_deployment(refused.deployment_id)).operation != refused.asked:
            return f"is {_kind_of(running)}, not your changes"
    return "has other files or settings, not your changes"
