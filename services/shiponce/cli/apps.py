"""The commands that list and describe apps: apps, deployments, history and output."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from shiponce.cli.client_command import Command, project_argument, with_client
from shiponce.cli.describing import app_state, deployment_operation, deployment_state, duration, last_outcome
from shiponce.cli.formats import local_time
from shiponce.cli.options import name_option, parse_duration, parse_labels
from shiponce.cli.printer import Printer
from shiponce.client import Client, Deployment, NotFound
from shiponce.client.operator_methods import APP_CONDITIONS, DEPLOYMENT_STATES


def _filter_options(states: Iterable[str]) -> Callable[[Command], Command]:
    """Adds the filter options. They are named like the arguments of the SDK's searches, and are passed on as is."""
    options = [
        name_option("--tenant", help="Only this tenant's."),
        click.option(
            "--state", type=click.Choice(list(states), case_sensitive=False), help="Only those in this state."
        ),
        click.option("--text", default="", help="Only those with this in their project or slug."),
        click.option(
            "--label",
            "labels",
            multiple=True,
            metavar="KEY=VALUE",
            callback=parse_labels,
            help="Only those with this label.",
        ),
        click.option(
            "--running-longer-than",
            metavar="DURATION",
            callback=parse_duration,
            help="Only those still running after this long, such as 10m.",
        ),
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_limit_option = click.option(
    "-n", "--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True, help="The most to list."
)


@click.command()
@_filter_options(APP_CONDITIONS)
@click.option("-n", "--limit", type=click.IntRange(min=1), help="The most to list. Default: all.")
@with_client
def apps(client: Client, printer: Printer, limit: int | None, **filters: Any) -> None:
    """List apps."""
    is_filtered = any(filters.values()) or filters["running_longer_than"] is not None
    # An older service cannot search, but can list.
    found = client.search_apps(**filters, limit=limit) if is_filtered else list(islice(client.apps(), limit))
    if printer.as_json:
        printer.json({"apps": found})
    elif found:
        rows = [(app.project_id, app.slug, app_state(app), app.url, last_outcome(app), app.tenant) for app in found]
        printer.table([("PROJECT", "SLUG", "STATE", "URL", "LAST", "TENANT"), *rows])
    elif is_filtered:
        printer.message("No app matches.")
    else:
        printer.message("There are no apps yet. Run `shiponce publish` in an app's folder.")


@click.command()
@name_option("-p", "--project", help="Only this app's.")
@_filter_options(DEPLOYMENT_STATES)
@_limit_option
@with_client
def deployments(client: Client, printer: Printer, project: str, limit: int, **filters: Any) -> None:
    """List the deployments of all apps, newest first."""
    found = client.search_deployments(project_id=project, **filters, limit=limit)
    if printer.as_json:
        printer.json({"deployments": found})
    elif found:
        header = ("DEPLOYMENT", "STARTED", "OPERATION", "STATE", "TOOK", "PROJECT")
        printer.table([header, *((*_summary(each), duration(each), each.project_id) for each in found)])
    else:
        printer.message("No deployment matches.")


@click.command()
@project_argument()
@_limit_option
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
        header = ("DEPLOYMENT", "STARTED", "OPERATION", "STATE", "RELEASE", "TOOK", "BY")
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
    elif not client.get_app(project).url:
        printer.warning(f"{project} has no live release. The output of a preview is not shown here.")
    else:
        printer.warning(f"{project} has printed nothing. A static site has no output.")


def _summary(deployment: Deployment) -> tuple[str, ...]:
    started = local_time(deployment.create_time)
    return deployment.id, started, deployment_operation(deployment), deployment_state(deployment)


def _history_row(deployment: Deployment, live_id: str) -> tuple[str, ...]:
    release = "live" if deployment.id == live_id else "kept" if deployment.retained else ""
    return *_summary(deployment), release, duration(deployment), deployment.requested_by
