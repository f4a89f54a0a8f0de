"""Shows a deployment as it runs, and says truly how it ended for the caller."""

from typing import Any

from shiponce.cli.exits import Exit
from shiponce.cli.screen import Screen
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


def report(client: Client, screen: Screen, project: str, result: Result, wait: bool) -> Exit:
    """For a publish, rollback, rename or delete."""
    if isinstance(result, Started):
        how = "Joined the same change in" if result.joined else "Started"
        screen.say(f"{how} deployment {result.deployment_id} of {project}.")
    else:
        what = "the same change" if result.same_inputs else "other files or settings, not your changes"
        screen.say(f"{project} is already publishing: deployment {result.deployment_id} has {what}.", "yellow")
    facts = {"project_id": project, "started": result.started}
    if wait:
        return follow(client, screen, result, facts)

    if result.same_inputs:
        screen.say(f"To follow it: shiponce watch {result.deployment_id}")
    else:
        screen.say("Your changes are not live. Run this again once it has ended.")
    if screen.as_json:
        status = "started" if result.started else "already_publishing"
        more = {"deployment_id": result.deployment_id, "same_inputs": result.same_inputs}
        screen.json({"status": status, **facts, **more, "next_action": next_action(result)})
    return Exit.OK if result.same_inputs else Exit.NOT_LIVE


def follow(
    client: Client, screen: Screen, result: Result | str, facts: dict[str, Any], events_as_json: bool = False
) -> Exit:
    followed = result if isinstance(result, str) else result.deployment_id

    def show(deployment: Deployment, events: list[DeploymentEvent]) -> None:
        nonlocal followed
        followed = deployment.id
        if events_as_json:
            screen.json(*({"deployment_id": deployment.id, "event": event} for event in events))
        else:
            _show_events(screen, events)

    try:
        outcome = client.follow(result, on_events=show)
    except (KeyboardInterrupt, Unavailable):
        screen.note(
            f"\nStopped watching; nothing was cancelled.\nshiponce watch {followed}\nshiponce cancel {followed}"
        )
        raise
    ended = outcome.deployment
    if ended.log_expired:
        screen.note("Its log is no longer kept.")
    status, code = _judge(outcome)
    _conclude(client, screen, outcome)
    if screen.as_json:
        more = {"deployment_id": ended.id, "same_inputs": outcome.same_inputs, "url": "" if code else ended.url}
        screen.json({"status": status, **facts, **more, "next_action": next_action(outcome), "deployment": ended})
    return code


def _show_events(screen: Screen, events: list[DeploymentEvent]) -> None:
    lines: list[str] = []
    for event in events:
        if event.HasField("log_line"):
            lines.append(event.log_line.text)
            continue
        screen.lines(lines, "    ")
        lines = []
        if event.state_change.replaced_by:
            screen.say(f"==> Replaced by deployment {event.state_change.replaced_by}; following that one", "yellow")
        elif stage := _STAGES.get(event.state_change.state):
            screen.say(f"==> {stage}", "cyan")
    screen.lines(lines, "    ")


def _judge(outcome: Outcome) -> tuple[str, Exit]:
    if outcome.succeeded:
        return "succeeded", Exit.OK
    if not outcome.same_inputs:
        return "not_live", Exit.NOT_LIVE
    if outcome.deployment.state == pb.DEPLOYMENT_STATE_CANCELLED:
        return "cancelled", Exit.CANCELLED
    if next_action(outcome).action == Action.FIX_SOURCE:
        return "app_fault", Exit.APP_FAULT
    return "platform_fault", Exit.PLATFORM_FAULT


def _conclude(client: Client, screen: Screen, outcome: Outcome) -> None:
    ended = outcome.deployment
    if not outcome.same_inputs:
        screen.say(
            f"Your changes are not live: deployment {ended.id} ran with other files or settings, and ended as "
            f"{state_name(ended.state)}.",
            "yellow",
        )
        screen.say("Run this again. With `shiponce publish --queue`, a publish waits for its turn.")
    elif not outcome.succeeded:
        screen.say(f"Failed: {ended.failure.message}" if ended.HasField("failure") else "Cancelled.", "red")
        if ended.HasField("failure"):
            screen.say(next_action(outcome).sentence)
    elif ended.operation == pb.OPERATION_DELETE:
        screen.say(f"Deleted {ended.project_id}.", "green")
    elif _is_live(client, ended):
        screen.say(f"Live at {ended.url}", "green")
    else:
        screen.say("It succeeded, but is no longer the live one. See `shiponce history`.", "yellow")


def _is_live(client: Client, deployment: Deployment) -> bool:
    try:
        return client.get_app(deployment.project_id).live_deployment_id == deployment.id
    except ShiponceError as error:
        # It is known to have succeeded, and an outage or an expired token does not undo that.
        return not isinstance(error, NotFound)
