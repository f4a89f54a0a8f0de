"""The commands that start a deployment: publish, rollback, rename and delete."""

import sys

import click

from shiponce.cli.client_command import Command, project_argument, project_option, project_or_default, with_client
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.printer import Printer
from shiponce.client import Client, Source
from shiponce.client.naming import slug_for

REQUESTED_BY = "cli"


def _starts_a_deployment(command: Command) -> Command:
    """Like `with_client`, and also adds --request-id and --no-wait."""
    request_id = click.option(
        "--request-id", default="", help="Repeating the command with this id cannot run it twice."
    )
    no_wait = click.option("--no-wait", is_flag=True, help="Return once it has started.")
    return request_id(no_wait(with_client(command)))


def _parse_labels(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("Write it as KEY=VALUE, such as region=eu.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command()
@click.argument("path", required=False)
@project_option
@click.option("--slug", default="", help="The name in the app's link. Default: its current one, or else the project.")
@click.option("--queue", is_flag=True, help="If a deployment is running, run after it.")
@click.option("--replace", is_flag=True, help="If a build is running, cancel it and run instead.")
@click.option("--reference", help="Publish a commit or image that the back end knows, and upload nothing.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_labels,
    help="A label to pass to the back end. May be repeated. Default: the app keeps its labels.",
)
@click.option("--clear-labels", is_flag=True, help="Remove the app's labels.")
@click.option("--no-cache", is_flag=True, help="Build with nothing from earlier builds, and stop serving their files.")
@_starts_a_deployment
def publish(
    client: Client,
    printer: Printer,
    path: str | None,
    project: str | None,
    slug: str,
    queue: bool,
    replace: bool,
    reference: str | None,
    labels: dict[str, str],
    clear_labels: bool,
    no_cache: bool,
    request_id: str,
    no_wait: bool,
) -> ExitCode:
    """Publish a folder, .tar.gz or .zip, and follow its build. PATH defaults to the current folder.

    If the app is already publishing, this follows that build instead.

    \b
    Exit codes:
      0 live          3 the app is at fault        6 another build ran: your changes are not live
      1 bad request   4 the platform is at fault   7 the service is unreachable, or had an error
      2 bad usage     5 cancelled
    """
    if queue and replace:
        raise click.UsageError("Choose --queue or --replace, not both.")
    if labels and clear_labels:
        raise click.UsageError("Choose --label or --clear-labels, not both. --label replaces all of the app's labels.")
    if path is not None and reference is not None:
        raise click.UsageError("Give a PATH or --reference, not both.")
    path = "." if path is None else path
    project = project_or_default(project, path)
    if reference is None:
        printer.packing_progress()
    result = client.publish(
        project,
        path if reference is None else Source(reference=reference),
        slug=slug,
        default_slug=slug_for(project),
        on_conflict="queue" if queue else "replace" if replace else "reject",
        labels=labels,
        keep_labels=not (labels or clear_labels),
        no_cache=no_cache,
        request_id=request_id,
        requested_by=REQUESTED_BY,
        on_progress=printer.upload_progress,
    )
    return report_result(client, printer, project, result, wait=not no_wait)


@click.command()
@project_argument()
@click.option("--to", default="", metavar="DEPLOYMENT", help="Default: the release before the live one.")
@_starts_a_deployment
def rollback(client: Client, printer: Printer, project: str, to: str, request_id: str, no_wait: bool) -> ExitCode:
    """Serve an earlier release again, without building. `shiponce history` shows which are kept."""
    result = client.rollback(project, to, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)


@click.command()
@click.argument("names", metavar="[PROJECT] SLUG", nargs=-1, required=True)
@project_option
@_starts_a_deployment
def rename(
    client: Client, printer: Printer, names: tuple[str, ...], project: str | None, request_id: str, no_wait: bool
) -> ExitCode:
    """Move an app to another slug, without building. Its old link stops working."""
    if len(names) > (2 if project is None else 1):
        raise click.UsageError("Name the project once, then the new slug.")
    project = project_or_default(names[0] if len(names) == 2 else project)
    result = client.rename(project, names[-1], request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)


@click.command()
@project_argument()
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@_starts_a_deployment
def delete(client: Client, printer: Printer, project: str, yes: bool, request_id: str, no_wait: bool) -> ExitCode:
    """Take an app offline, free its slug and delete its variables."""
    if not yes:
        if not (sys.stdin and sys.stdin.isatty()):
            raise click.UsageError("There is no terminal to confirm on. Add --yes to delete the app.")
        app = client.get_app(project)
        printer.warning(f"This takes {project} ({app.url or app.slug}) offline, and deletes its variables.")
        if not click.confirm("Delete it?", err=True):
            raise click.Abort
    result = client.delete(project, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)
