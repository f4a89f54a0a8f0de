"""The commands that list and describe apps: apps, history, output, register and token."""

from contextlib import suppress
from itertools import islice
from typing import Literal

import click

from shiponce.cli.calling import project_argument, with_client
from shiponce.cli.screen import Screen, local_time
from shiponce.client import App, Client, Deployment, NotFound, operation_name, state_name
from shiponce.client.naming import slug_for


@click.command()
@with_client
def apps(client: Client, screen: Screen) -> None:
    """List apps."""
    found = list(client.apps())
    if screen.as_json:
        screen.json({"apps": found})
    elif found:
        rows = [(app.project_id, app.slug, _app_state(app), app.url) for app in found]
        screen.table([("PROJECT", "SLUG", "STATE", "URL"), *rows])
    else:
        screen.say("There are no apps yet. Run `shiponce publish` in an app's folder.")


@click.command()
@project_argument()
@click.option("-n", "--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True, help="How many.")
@with_client
def history(client: Client, screen: Screen, project: str, limit: int) -> None:
    """List an app's deployments, newest first. Those marked "kept" can be rolled back to."""
    found = list(islice(client.deployments(project), limit))
    if screen.as_json:
        screen.json({"deployments": found})
    elif found:
        live = ""
        with suppress(NotFound):  # A deleted app still has a history.
            live = client.get_app(project).live_deployment_id
        header = ("DEPLOYMENT", "STARTED", "OPERATION", "STATE", "RELEASE", "BY")
        screen.table([header, *(_history_row(deployment, live) for deployment in found)])
    else:
        screen.say(f"{project} has no deployments.")


@click.command()
@project_argument()
@click.option("-n", "--lines", type=click.IntRange(1, 1000), default=200, show_default=True, help="How many.")
@with_client
def output(client: Client, screen: Screen, project: str, lines: int) -> None:
    """Show what a running app printed last. For a build's log, use `shiponce watch`."""
    found = client.get_output(project, max_lines=lines)
    if screen.as_json:
        screen.json({"lines": found})
    elif found:
        screen.lines(found)
    else:
        screen.note(f"{project} has printed nothing. A static site never does.")


@click.command()
@project_argument()
@click.option("--url", required=True, help="Where the app is served now.")
@click.option("--slug", default="", help="The name in the app's link. Default: the project.")
@with_client
def register(client: Client, screen: Screen, project: str, url: str, slug: str) -> None:
    """Record an app that is online already, without deploying it."""
    app = client.register(project, slug or slug_for(project), url)
    if screen.as_json:
        screen.json({"app": app})
    else:
        screen.say(f"Registered {app.project_id} with the slug {app.slug}, at {app.url}")


@click.command()
@project_argument()
@click.option("--scope", type=click.Choice(["watch", "publish"]), default="watch", show_default=True)
@click.option(
    "--ttl", type=click.IntRange(1, 86400), default=900, show_default=True, metavar="SECONDS", help="How long it lasts."
)
@with_client
def token(client: Client, screen: Screen, project: str, scope: Literal["watch", "publish"], ttl: int) -> None:
    """Mint a short-lived token for one project, and print it. This needs the service token."""
    minted = client.create_token(project, scope, ttl_seconds=ttl)
    if screen.as_json:
        screen.json(minted)
    else:
        screen.lines([minted.token])
        screen.say(f"It can {scope} {project} until {local_time(minted.expire_time)}.", err=True)


def _app_state(app: App) -> str:
    return "publishing" if app.running_deployment_id else "live" if app.url else "not live"


def _history_row(deployment: Deployment, live: str) -> tuple[str, ...]:
    release = "live" if deployment.id == live else "kept" if deployment.retained else ""
    started, state = local_time(deployment.create_time), state_name(deployment.state)
    return deployment.id, started, operation_name(deployment.operation), state, release, deployment.requested_by
