"""Prints a deployment's log as it runs, and then whether the caller's own change went live."""

from typing import Any

from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.printer import Printer
from shiponce.client import (
    Action,
    Client,
    Deployment,
    DeploymentEvent,
    NotFound,
    Outcome,
    Result,
    ShiponceError,
    Started,
    Unavailable,
    next_action,
    state_name,
)
from shiponce.v1 import deployment_pb2 as pb

_STAGES = {
    pb.DEPLOYMENT_STATE_QUEUED: "Waiting for the running deployment to end",
    pb.DEPLOYMENT_STATE_BUILDING: "Building",
    pb.DEPLOYMENT_STATE_RELEASING: "Releasing",
}


def report_result(client: Client, printer: Printer, project: str, result: Result, wait: bool) -> ExitCode:
    """Prints the result of a call that starts a deployment. With `wait`, it follows the deployment to its end."""
    if isinstance(result, Started):
        verb = "Joined the same change in" if result.joined else "Started"
        printer.message(f"{verb} deployment {result.deployment_id} of {project}.")
    else:
        contents = "the same change" if result.same_inputs else "other files or settings, not your changes"
        printer.message(f"{project} is already publishing: deployment {result.deployment_id} has {contents}.", "yellow")
    json_fields: dict[str, Any] = {"project_id": project, "started": result.started}
    if isinstance(result, Started) and result.changed_variables:
        json_fields["changed_variables"] = result.changed_variables
    if wait:
        return follow_deployment(client, printer, result, json_fields)

    if result.same_inputs:
        printer.message(f"To follow it: shiponce watch {result.deployment_id}")
    else:
        printer.message("Your changes are not live. Run this again once it has ended.")
    if printer.as_json:
        status = "started" if result.started else "already_publishing"
        details = {"deployment_id": result.deployment_id, "same_inputs": result.same_inputs}
        printer.json({"status": status, **json_fields, **details, "next_action": next_action(result)})
    return ExitCode.OK if result.same_inputs else ExitCode.NOT_LIVE


def follow_deployment(
    client: Client, printer: Printer, result: Result | str, json_fields: dict[str, Any], events_as_json: bool = False
) -> ExitCode:
    """Prints the log and the outcome. With --json, `json_fields` are added to the last document."""
    followed_id = result if isinstance(result, str) else result.deployment_id

    def on_events(deployment: Deployment, events: list[DeploymentEvent]) -> None:
        nonlocal followed_id
        followed_id = deployment.id
        if events_as_json:
            printer.json(*({"deployment_id": deployment.id, "event": event} for event in events))
        else:
            _print_events(printer, events)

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
    _print_outcome(client, printer, outcome)
    if printer.as_json:
        details = {"deployment_id": ended.id, "same_inputs": outcome.same_inputs, "url": "" if code else ended.url}
        printer.json(
            {"status": status, **json_fields, **details, "next_action": next_action(outcome), "deployment": ended}
        )
    return code


def _print_events(printer: Printer, events: list[DeploymentEvent]) -> None:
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
        elif stage := _STAGES.get(event.state_change.state):
            printer.message(f"==> {stage}", "cyan")
    printer.lines(lines, "    ")


def _status_and_exit_code(outcome: Outcome) -> tuple[str, ExitCode]:
    if outcome.succeeded:
        return "succeeded", ExitCode.OK
    if not outcome.same_inputs:
        return "not_live", ExitCode.NOT_LIVE
    if outcome.deployment.state == pb.DEPLOYMENT_STATE_CANCELLED:
        return "cancelled", ExitCode.CANCELLED
    if next_action(outcome).action == Action.FIX_SOURCE:
        return "app_fault", ExitCode.APP_FAULT
    return "platform_fault", ExitCode.PLATFORM_FAULT


def _print_outcome(client: Client, printer: Printer, outcome: Outcome) -> None:
    ended = outcome.deployment
    if not outcome.same_inputs:
        printer.message(
            f"Your changes are not live: deployment {ended.id} ran with other files or settings, and ended as "
            f"{state_name(ended.state)}.",
            "yellow",
        )
        again = "Run this again. With `shiponce publish --queue`, a publish waits for its turn."
        printer.message(next_action(outcome).sentence if ended.forced else again)
    elif not outcome.succeeded:
        printer.message(f"Failed: {ended.failure.message}" if ended.HasField("failure") else "Cancelled.", "red")
        if ended.HasField("failure"):
            printer.message(next_action(outcome).sentence)
    elif ended.operation == pb.OPERATION_DELETE:
        printer.message(f"{'Purged' if ended.purge else 'Deleted'} {ended.project_id}.", "green")
    elif ended.operation == pb.OPERATION_SUSPEND:
        printer.message(f"Suspended {ended.project_id}. To undo it: shiponce resume {ended.project_id}", "green")
    elif ended.operation == pb.OPERATION_RESUME and not ended.url:
        printer.message(f"Resumed {ended.project_id}. It stays offline until it is published.", "yellow")
    elif _is_live(client, ended):
        printer.message(f"Live at {ended.url}", "green")
    else:
        printer.message("It succeeded, but is no longer the live one. See `shiponce history`.", "yellow")


def _is_live(client: Client, deployment: Deployment) -> bool:
    try:
        app = client.get_app(deployment.project_id)
        return app.live_deployment_id == deployment.id and not (app.offline or app.HasField("suspension"))
    except ShiponceError as error:
        # The deployment is known to have succeeded. An outage or an expired token now must not turn that into an error,
        # so assume that it is live unless the app is gone.
        return not isinstance(error, NotFound)
