"""The commands that list and describe apps: apps, history, output, register and token."""

from contextlib import suppress
from itertools import islice
from typing import Literal

import click

from shiponce.cli.client_command import project_argument, with_client
from shiponce.cli.printer import Printer, local_time
from shiponce.client import App, Client, Deployment, NotFound, operation_name, state_name
from shiponce.client.naming import slug_for


@click.command()
@with_client
def apps(client: Client, printer: Printer) -> None:
    """List apps."""
    found = list(client.apps())
    if printer.as_json:
        printer.json({"apps": found})
    elif found:
        rows = [(app.project_id, app.slug, _app_state(app), app.url) for app in found]
        printer.table([("PROJECT", "SLUG", "STATE", "URL"), *rows])
    else:
        printer.message("There are no apps yet. Run `shiponce publish` in an app's folder.")


@click.command()
@project_argument()
@click.option(
    "-n", "--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True, help="The most to list."
)
@with_client
def history(client: Client, printer: Printer, project: str, limit: int) -> None:
    """List an app's deployments, newest first. Those marked "kept" can be rolled back to."""
    found = list(islice(client.deployments(project), limit))
    if printer.as_json:
        printer.json({"deployments": found})
    elif found:
        live_id = ""
        with suppress(NotFound):  # A deleted app still has a history.
            live_id = client.get_app(project).live_deployment_id
        header = ("DEPLOYMENT", "STARTED", "OPERATION", "STATE", "RELEASE", "BY")
        printer.table([header, *(_history_row(deployment, live_id) for deployment in found)])
    else:
        printer.message(f"{project} has no deployments.")


@click.command()
@project_argument()
@click.option("-n", "--lines", type=click.IntRange(1, 1000), default=200, show_default=True, help="The most to show.")
@with_client
def output(client: Client, printer: Printer, project: str, lines: int) -> None:
    """Show what a running app printed last. For a build's log, use `shiponce watch`."""
    found = client.get_collected_output(project, max_lines=lines)
    if printer.as_json:
        printer.json({"lines": [], "not_collected": True} if found is None else {"lines": found})
    elif found is None:
        printer.warning("This platform does not collect what apps print. Ask whoever runs it where to read that.")
    elif found:
        printer.lines(found)
    else:
        printer.warning(f"{project} has printed nothing. A static site has no output.")


@click.command()
@project_argument()
@click.option("--url", required=True, help="Where the app is served now.")
@click.option("--slug", default="", help="The name in the app's link. Default: the project.")
@with_client
def register(client: Client, printer: Printer, project: str, url: str, slug: str) -> None:
    """Record an app that is already online, without deploying it."""
    app = client.register(project, slug or slug_for(project), url)
    if printer.as_json:
        printer.json({"app": app})
    else:
        printer.message(f"Registered {app.project_id} with the slug {app.slug}, at {app.url}")


@click.command()
@project_argument()
@click.option("--scope", type=click.Choice(["watch", "publish"]), default="watch", show_default=True)
@click.option(
    "--ttl",
    type=click.IntRange(1, 86400),
    default=900,
    show_default=True,
    metavar="SECONDS",
    help="The token's lifetime.",
)
@with_client
def token(client: Client, printer: Printer, project: str, scope: Literal["watch", "publish"], ttl: int) -> None:
    """Create a short-lived token for one project, and print it. This needs the service token."""
    created = client.create_token(project, scope, ttl_seconds=ttl)
    if printer.as_json:
        printer.json(created)
    else:
        printer.lines([created.token])
        printer.message(f"It can {scope} {project} until {local_time(created.expire_time)}.", err=True)


def _app_state(app: App) -> str:
    if app.running_deployment_id:
        return "publishing"
    return "live" if app.url else "not live"


def _history_row(deployment: Deployment, live_id: str) -> tuple[str, ...]:
    release = "live" if deployment.id == live_id else "kept" if deployment.retained else ""
    started, state = local_time(deployment.create_time), state_name(deployment.state)
    return deployment.id, started, operation_name(deployment.operation), state, release, deployment.requested_by
