"""The commands by which an operator restricts an app: suspend, resume, freeze and unfreeze."""

from contextlib import suppress

import click

from shiponce.cli.client_command import project_argument, with_client
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.options import REQUESTED_BY, reason_option, starts_a_deployment
from shiponce.cli.printer import Printer
from shiponce.client import Client, ShiponceError

_public_reason_option = click.option("--reason", default="", help="Why. Callers who are refused are shown this.")


@click.command()
@project_argument()
@_public_reason_option
@starts_a_deployment
def suspend(client: Client, printer: Printer, project: str, reason: str, request_id: str, no_wait: bool) -> ExitCode:
    """Take an app offline with a neutral page, and refuse changes to it. It keeps its slug and its releases."""
    result = client.suspend(project, reason=reason, request_id=request_id, requested_by=REQUESTED_BY)
    with suppress(ShiponceError):  # The suspend has started, and must be reported even if this call fails.
        if (app := client.get_app(project)).url and not app.live_deployment_id:
            printer.warning(f"This app was only registered. Unless the back end serves it, {app.url} stays online.")
    return report_result(client, printer, project, result, wait=not no_wait)


@click.command()
@project_argument()
@reason_option
@starts_a_deployment
def resume(client: Client, printer: Printer, project: str, reason: str, request_id: str, no_wait: bool) -> ExitCode:
    """Bring a suspended app back, without building."""
    result = client.resume(project, reason=reason, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)


@click.command()
@project_argument()
@_public_reason_option
@with_client
def freeze(client: Client, printer: Printer, project: str, reason: str) -> None:
    """Refuse publishes, previews and promotes until `shiponce unfreeze`. The app stays online, and can roll back."""
    app = client.freeze(project, reason=reason)
    printer.message(f"Froze {project}. To undo it: shiponce unfreeze {project}")
    if active := app.waiting_deployment_id or app.running_deployment_id:
        printer.warning(f"Deployment {active} had started, and goes on. To stop it: shiponce cancel {active}")
    if printer.as_json:
        printer.json({"app": app})


@click.command()
@project_argument()
@reason_option
@with_client
def unfreeze(client: Client, printer: Printer, project: str, reason: str) -> None:
    """Allow a frozen app's publishes, previews and promotes again."""
    app = client.unfreeze(project, reason=reason)
    printer.message(f"{project} is not frozen.")
    if printer.as_json:
        printer.json({"app": app})
