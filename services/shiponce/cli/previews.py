"""`shiponce promote` and `shiponce previews`. A preview is made by `shiponce publish --preview`."""

import shlex

import click

from shiponce.cli.client_command import project_argument, project_option, with_client
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.formats import local_time
from shiponce.cli.options import REQUESTED_BY, starts_a_deployment
from shiponce.cli.printer import Printer
from shiponce.client import Client, NotFound, Preview, Started, state_name
from shiponce.v1 import deployment_pb2 as pb


@click.command()
@project_argument()
@click.option("--from", "preview_id", metavar="ID", help="The preview's id. Default: the newest preview.")
@starts_a_deployment
def promote(
    client: Client, printer: Printer, project: str, preview_id: str | None, request_id: str, no_wait: bool
) -> ExitCode:
    """Make a preview live, without building. It runs with the live variables and data. `rollback` undoes it."""
    # An empty id, as from an unset shell variable, is sent as it is. The service then refuses it.
    if preview_id is None:
        preview_id = _choose_newest(client, printer, project)
    # By the time of a second try, the newest preview may be one that nobody has looked at.
    printer.command_to_repeat = shlex.join(["shiponce", "promote", project, "--from", preview_id])
    result = client.promote(project, preview_id, request_id=request_id, requested_by=REQUESTED_BY)
    json_fields: dict[str, object] = {"preview_id": preview_id}
    if isinstance(result, Started):
        json_fields |= {"changed_variables": result.changed_variables, "published_since": result.published_since}
        if result.changed_variables:
            printer.warning(
                f"The preview was built without today's values of: {', '.join(result.changed_variables)}.\n"
                "It runs with today's values. If the build writes any of them into its files, publish the source."
            )
        if result.published_since:
            printer.warning(
                "Another release has gone live since this preview was made, and this replaces it.\n"
                f"To undo the promote, afterwards run: shiponce rollback {project}"
            )
    return report_result(client, printer, project, result, wait=not no_wait, json_fields=json_fields)


@click.group()
def previews() -> None:
    """List or remove an app's previews. To make one, run `shiponce publish --preview`."""


@previews.command("list")
@project_argument()
@with_client
def list_(client: Client, printer: Printer, project: str) -> None:
    """List the previews that are being served, newest first."""
    found = client.list_previews(project)
    if printer.as_json:
        printer.json({"previews": found})
    elif found:
        printer.table([("PREVIEW", "MADE", "EXPIRES", "URL", "NOTE"), *map(_row, found)])
    else:
        printer.message(f"{project} has no previews. Make one with `shiponce publish --preview`.")


@previews.command()
@click.argument("preview_id", metavar="ID")
@project_option
@starts_a_deployment
def remove(
    client: Client, printer: Printer, preview_id: str, project: str | None, request_id: str, no_wait: bool
) -> ExitCode:
    """Take a preview offline. A release that was promoted from it stays live. It needs no --project."""
    if project is None:
        project = client.get_deployment(preview_id).project_id
    result = client.remove_preview(project, preview_id, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait, json_fields={"preview_id": preview_id})


def _choose_newest(client: Client, printer: Printer, project: str) -> str:
    served = client.list_previews(project)
    if not served:
        raise NotFound(f"{project} has no preview to promote. Make one with `shiponce publish --preview`.")
    newest = served[0].deployment
    printer.message(f"Promoting the newest preview, {newest.id}, made at {local_time(newest.create_time)}.")
    recent = client.list_deployments(project, page_size=20).deployments
    last_attempt = next((each for each in recent if each.operation == pb.OPERATION_PREVIEW), newest)
    if last_attempt.state in (pb.DEPLOYMENT_STATE_FAILED, pb.DEPLOYMENT_STATE_CANCELLED):
        printer.warning(
            f"A later preview, {last_attempt.id}, ended as {state_name(last_attempt.state)}. "
            "Its changes are not in this one."
        )
    return newest.id


def _row(preview: Preview) -> tuple[str, ...]:
    made = preview.deployment
    note = "promoted" if preview.promoted else "older than the live release" if preview.published_since else ""
    return made.id, local_time(made.create_time), local_time(preview.expire_time), made.url, note
