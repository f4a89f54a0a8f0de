"""`shiponce delete`: says what will be lost, asks, and then deletes or purges an app."""

import click

from shiponce.cli.client_command import project_argument
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.formats import format_period, format_size
from shiponce.cli.options import REQUESTED_BY, confirm, reason_option, require_terminal, starts_a_deployment, yes_option
from shiponce.cli.printer import Printer
from shiponce.client import Client, ConfigurationError, ShiponceError


@click.command()
@project_argument()
@yes_option
@click.option(
    "--purge", is_flag=True, help="Also end its tokens and keys, and erase its data, logs, history and sources."
)
@reason_option
@starts_a_deployment
def delete(
    client: Client, printer: Printer, project: str, yes: bool, purge: bool, reason: str, request_id: str, no_wait: bool
) -> ExitCode:
    """Take an app offline, free its slug and domains, and delete its variables, previews and data."""
    if not yes:
        require_terminal("delete the app")
        if purge:  # The app may have been deleted already, so it is not looked up.
            printer.warning(
                f"This takes {project} offline, ends its tokens and keys, and erases its variables, logs, history and "
                "sources for good."
            )
        else:
            app = client.get_app(project)
            printer.warning(
                f"This takes {project} ({app.url or app.slug}) offline, and deletes its variables. "
                "Its previews and custom domains go too."
            )
    if loss_of_data := _describe_loss_of_data(project, purge):
        printer.warning(loss_of_data)
    if not yes:
        confirm("Delete it?")
    result = client.delete(project, purge=purge, reason=reason, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)


def _describe_loss_of_data(project: str, purge: bool) -> str:
    """Says what a delete would do to the app's data. It is empty if there is none to lose."""
    try:
        # A delete must not be held up by retries of this call, which needs the orchestrator.
        with Client(retry_seconds=0) as client:
            found = client.get_data(project)
    except ShiponceError as error:
        if isinstance(error, ConfigurationError) and error.is_unknown_call:
            return ""  # A server that does not know the call keeps no data.
        return "If the app has data, that goes too."
    if purge:
        has_data = found.HasField("current") or found.HasField("deleted")
        return "Its data is erased at once, and cannot be exported afterwards." if has_data else ""
    if not found.HasField("current"):
        return ""
    loss = f"Its data ({format_size(found.current.size_bytes)}) goes too, and a new app of this name starts empty."
    if not found.kept_after_delete_seconds:
        return f"{loss}\nThis platform keeps no copy of it."
    return (
        f"{loss}\nFor {format_period(found.kept_after_delete_seconds)} you can still save it with: "
        f"shiponce data export {project} FILE.tar.gz --deleted"
    )
