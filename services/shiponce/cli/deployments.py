"""The commands that take a project or a deployment id: watch, status and cancel."""

from contextlib import suppress

import click

from shiponce.cli.client_command import project_argument, with_client
from shiponce.cli.describing import deployment_operation, deployment_state, last_outcome
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import follow_deployment
from shiponce.cli.formats import local_time
from shiponce.cli.printer import Printer
from shiponce.client import (
    App,
    AppHealth,
    Client,
    Deployment,
    FailedPrecondition,
    NotFound,
    next_action,
)
from shiponce.v1 import deployment_pb2 as pb
from shiponce.v1.publish_pb2 import Restriction

_HEALTH_NAMES = {
    pb.HEALTH_STATE_STATIC: "served as a static site",
    pb.HEALTH_STATE_RUNNING: "running",
    pb.HEALTH_STATE_WAITING: "waiting to start",
    pb.HEALTH_STATE_STARTING: "starting",
    pb.HEALTH_STATE_NOT_ANSWERING: "not answering",
    pb.HEALTH_STATE_RESTARTING: "restarting",
    pb.HEALTH_STATE_MISSING: "not served",
}

_name_argument = project_argument("[PROJECT|DEPLOYMENT]")


@click.command()
@_name_argument
@with_client
def watch(client: Client, printer: Printer, project: str) -> ExitCode:
    """Follow a deployment's log from its start to its end. Exit codes are those of `shiponce publish`.

    Given a project, it follows the running deployment, or else the newest. With --json it prints a line for each
    event, then one for the result.
    """
    _, deployment = _find_app_or_deployment(client, project)
    if deployment is None:
        raise NotFound(f"{project} has no deployment yet. Run `shiponce publish`.")
    printer.message(f"Watching deployment {deployment.id} of {deployment.project_id}.")
    json_fields = {"project_id": deployment.project_id}
    return follow_deployment(client, printer, deployment.id, json_fields, events_as_json=printer.as_json)


@click.command()
@_name_argument
@with_client
def status(client: Client, printer: Printer, project: str) -> None:
    """Show an app with its health and its running or newest deployment, or one deployment."""
    app, deployment = _find_app_or_deployment(client, project)
    health = client.get_health(app.project_id) if app and app.live_deployment_id else None
    if printer.as_json:
        action = deployment and next_action(deployment)
        printer.json({"app": app, "health": health, "deployment": deployment, "next_action": action})
        return
    rows = _app_rows(app) if app else {}
    if app and deployment and app.last_outcome.deployment_id not in ("", deployment.id):
        rows["Last change"] = f"{last_outcome(app)}, {app.last_outcome.deployment_id}"
    rows |= _health_rows(health) if health else {}
    rows |= _deployment_rows(deployment) if deployment else {}
    printer.table((label, value) for label, value in rows.items() if value)


@click.command()
@_name_argument
@with_client
def cancel(client: Client, printer: Printer, project: str) -> None:
    """Cancel a deployment that has not begun to release. Given a project, it cancels the running one."""
    app, deployment = _find_app_or_deployment(client, project)
    if deployment is None or (app and not app.running_deployment_id):
        raise FailedPrecondition(f"{project} is not publishing, so there is nothing to cancel.")
    cancelled = client.cancel(deployment.id)
    printer.message(f"Cancelled deployment {cancelled.id} of {cancelled.project_id}.")
    if app and app.waiting_deployment_id:
        printer.warning(f"Deployment {app.waiting_deployment_id} was waiting, and runs now.")
    if printer.as_json:
        printer.json({"deployment": cancelled})


def _find_app_or_deployment(client: Client, name: str) -> tuple[App | None, Deployment | None]:
    """Looks `name` up as a deployment id, or else as a project, which gives its running or newest deployment."""
    if name.startswith("dep-"):
        try:
            return None, client.get_deployment(name)
        except NotFound:
            with suppress(NotFound):  # A project id may also start with "dep-".
                return _find_app(client, name)
            raise
    return _find_app(client, name)


def _find_app(client: Client, project: str) -> tuple[App, Deployment | None]:
    app = client.get_app(project)
    if app.running_deployment_id:
        return app, client.get_deployment(app.running_deployment_id)
    # Publish removes expired previews by itself, and that must not hide the last thing that a user did.
    return app, next((each for each in client.deployments(project) if not _is_expiry(each)), None)


def _is_expiry(deployment: Deployment) -> bool:
    return deployment.operation == pb.OPERATION_REMOVE_PREVIEW and deployment.requested_by == "expiry"


def _app_rows(app: App) -> dict[str, str]:
    return {
        "Project": app.project_id,
        "Slug": app.slug,
        "Tenant": app.tenant,
        "Suspended": _restriction(app.suspension) if app.HasField("suspension") else "",
        "Frozen": _restriction(app.freeze) if app.HasField("freeze") else "",
        "Live at": "offline" if app.offline else app.url or "not live",
        "Live deployment": app.live_deployment_id,
        "Waiting": app.waiting_deployment_id,
    }


def _restriction(restriction: Restriction) -> str:
    return f"since {local_time(restriction.time)}" + (f": {restriction.reason}" if restriction.reason else "")


def _health_rows(health: AppHealth) -> dict[str, str]:
    name = _HEALTH_NAMES.get(health.state, "unknown")
    restarts = f"{health.crash_restarts} after a crash, {health.hang_restarts} after a hang"
    return {
        "Health": f"{name}. {health.detail}" if health.detail else name,
        "Restarts": restarts if health.crash_restarts or health.hang_restarts else "",
    }


def _deployment_rows(deployment: Deployment) -> dict[str, str]:
    by = f" by {deployment.requested_by}" if deployment.requested_by else ""
    is_preview = deployment.operation == pb.OPERATION_PREVIEW
    is_for_domain = deployment.operation in (pb.OPERATION_ADD_DOMAIN, pb.OPERATION_REMOVE_DOMAIN)
    return {
        "Project": deployment.project_id,
        "Deployment": f"{deployment.id} ({deployment_operation(deployment)}{by})",
        "Credential": deployment.credential,
        "State": deployment_state(deployment),
        "Preview URL" if is_preview else "URL": deployment.url,
        "Promoted from": deployment.restored_deployment_id if deployment.operation == pb.OPERATION_PROMOTE else "",
        "Domain": deployment.route if is_for_domain else "",
        "Failure": deployment.failure.message,
        "Replaced by": deployment.replaced_by,
        "Source": deployment.source.archive_digest or deployment.source.reference,
        "Tree digest": deployment.tree_digest,
        "Labels": ", ".join(f"{key}={value}" for key, value in sorted(deployment.labels.items())),
        "Started": local_time(deployment.create_time),
        "Ended": local_time(deployment.end_time) if deployment.HasField("end_time") else "",
    }
