"""The commands that take a project or a deployment id: watch, status and cancel."""

from contextlib import suppress

import click

from shiponce.cli.calling import project_argument, with_client
from shiponce.cli.exits import Exit
from shiponce.cli.following import follow
from shiponce.cli.screen import Screen, local_time
from shiponce.client import (
    App,
    Client,
    Deployment,
    FailedPrecondition,
    NotFound,
    next_action,
    operation_name,
    state_name,
)

_name_argument = project_argument("[PROJECT|DEPLOYMENT]")


@click.command()
@_name_argument
@with_client
def watch(client: Client, screen: Screen, project: str) -> Exit:
    """Follow a deployment's log from its start to its end. Exit codes are those of `shiponce publish`.

    Given a project, this takes the running deployment, or else the newest. With --json it prints a line for each
    event, then one for the result.
    """
    _, deployment = _find(client, project)
    if deployment is None:
        raise NotFound(f"{project} has no deployment yet. Run `shiponce publish`.")
    screen.say(f"Watching deployment {deployment.id} of {deployment.project_id}.")
    return follow(client, screen, deployment.id, {"project_id": deployment.project_id}, screen.as_json)


@click.command()
@_name_argument
@with_client
def status(client: Client, screen: Screen, project: str) -> None:
    """Show an app with its running or newest deployment, or one deployment."""
    app, deployment = _find(client, project)
    if screen.as_json:
        screen.json({"app": app, "deployment": deployment, "next_action": deployment and next_action(deployment)})
        return
    rows = (_app_rows(app) if app else {}) | (_deployment_rows(deployment) if deployment else {})
    screen.table(row for row in rows.items() if row[1])


@click.command()
@_name_argument
@with_client
def cancel(client: Client, screen: Screen, project: str) -> None:
    """Cancel a deployment that has not begun to release. Given a project, this takes the running one."""
    app, deployment = _find(client, project)
    if deployment is None or (app and not app.running_deployment_id):
        raise FailedPrecondition(f"{project} is not publishing, so there is nothing to cancel.")
    cancelled = client.cancel(deployment.id)
    screen.say(f"Cancelled deployment {cancelled.id} of {cancelled.project_id}.")
    if app and app.waiting_deployment_id:
        screen.note(f"Deployment {app.waiting_deployment_id} was waiting, and runs now.")
    if screen.as_json:
        screen.json({"deployment": cancelled})


def _find(client: Client, name: str) -> tuple[App | None, Deployment | None]:
    """The deployment of that id, or else the app with its running or newest deployment."""
    if name.startswith("dep-"):
        try:
            return None, client.get_deployment(name)
        except NotFound:
            with suppress(NotFound):  # A project's id may start that way too.
                return _find_app(client, name)
            raise
    return _find_app(client, name)


def _find_app(client: Client, project: str) -> tuple[App, Deployment | None]:
    app = client.get_app(project)
    if app.running_deployment_id:
        return app, client.get_deployment(app.running_deployment_id)
    return app, next(iter(client.list_deployments(project, page_size=1).deployments), None)


def _app_rows(app: App) -> dict[str, str]:
    return {
        "Project": app.project_id,
        "Slug": app.slug,
        "Live at": app.url or "not live",
        "Live deployment": app.live_deployment_id,
        "Waiting": app.waiting_deployment_id,
    }


def _deployment_rows(deployment: Deployment) -> dict[str, str]:
    by = f" by {deployment.requested_by}" if deployment.requested_by else ""
    return {
        "Project": deployment.project_id,
        "Deployment": f"{deployment.id} ({operation_name(deployment.operation)}{by})",
        "State": state_name(deployment.state),
        "URL": deployment.url,
        "Failure": deployment.failure.message,
        "Replaced by": deployment.replaced_by,
        "Source": deployment.source.archive_digest or deployment.source.reference,
        "Labels": ", ".join(f"{key}={value}" for key, value in sorted(deployment.labels.items())),
        "Started": local_time(deployment.create_time),
        "Ended": local_time(deployment.end_time) if deployment.HasField("end_time") else "",
    }
