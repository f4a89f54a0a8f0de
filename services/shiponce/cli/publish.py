"""The commands that put a release online: publish, rollback and rename."""

import click

from shiponce.cli.client_command import project_argument, project_option, project_or_default
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.options import REQUESTED_BY, parse_labels, reason_option, split_project, starts_a_deployment
from shiponce.cli.printer import Printer
from shiponce.client import Client, Source, Started
from shiponce.client.naming import slug_for


@click.command()
@click.argument("path", required=False)
@project_option
@click.option("--preview", is_flag=True, help="Serve it at an address of its own, and leave the live app alone.")
@click.option("--slug", default="", help="The name in the app's link. Default: its current one, or else the project.")
@click.option("--queue", is_flag=True, help="If a deployment is running, run after it.")
@click.option("--replace", is_flag=True, help="If a build is running, cancel it and run instead.")
@click.option("--reference", help="Publish a commit or image that the back end knows, and upload nothing.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_labels,
    help="A label to pass to the back end. May be repeated. Default: the app keeps its labels.",
)
@click.option("--clear-labels", is_flag=True, help="Remove the app's labels.")
@click.option("--no-cache", is_flag=True, help="Build with nothing from earlier builds, and stop serving their files.")
@starts_a_deployment
def publish(
    client: Client,
    printer: Printer,
    path: str | None,
    project: str | None,
    preview: bool,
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

    If the app is already publishing, this follows that build instead. With --preview, exit code 0 means that the
    preview is served. `shiponce promote` makes it live.

    \b
    Exit codes:
      0 live          3 the app is at fault        6 another build ran: your changes are not live
      1 bad request   4 the platform is at fault   7 the service is unreachable, or had an error
      2 bad usage     5 cancelled                  8 the release step was cut off: check the data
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
    send = client.preview if preview else client.publish
    result = send(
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
@click.option("--current-variables", is_flag=True, help="Use the app's variables as they are now, not the release's.")
@click.option("--force", is_flag=True, help="Cancel whatever builds or waits. This needs the service token.")
@reason_option
@starts_a_deployment
def rollback(
    client: Client,
    printer: Printer,
    project: str,
    to: str,
    current_variables: bool,
    force: bool,
    reason: str,
    request_id: str,
    no_wait: bool,
) -> ExitCode:
    """Serve an earlier release again, without building. `shiponce history` shows which are kept."""
    result = client.rollback(
        project,
        to,
        current_variables=current_variables,
        force=force,
        reason=reason,
        request_id=request_id,
        requested_by=REQUESTED_BY,
    )
    if isinstance(result, Started) and result.changed_variables:
        target = result.deployment.restored_deployment_id
        printer.warning(
            f"This release has its own, older values of: {', '.join(result.changed_variables)}.\n"
            f"To use today's instead, afterwards run: shiponce rollback {project} --to {target} --current-variables"
        )
    return report_result(client, printer, project, result, wait=not no_wait)


@click.command()
@click.argument("names", metavar="[PROJECT] SLUG", nargs=-1, required=True)
@project_option
@starts_a_deployment
def rename(
    client: Client, printer: Printer, names: tuple[str, ...], project: str | None, request_id: str, no_wait: bool
) -> ExitCode:
    """Move an app to another slug, without building. Its old link stops working."""
    project, slug = split_project(names, project, "the new slug")
    result = client.rename(project, slug, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)
