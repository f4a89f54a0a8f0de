"""`shiponce domains`: the commands for an app's custom domains."""

import click

from shiponce.cli.client_command import project_argument, project_option, project_or_default, with_client
from shiponce.cli.describing import certificate_state, domain_advice
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.options import REQUESTED_BY, starts_a_deployment
from shiponce.cli.printer import Printer
from shiponce.client import Action, Client, NextAction
from shiponce.client.enums import domain_state_name


@click.group()
def domains() -> None:
    """Add, list or remove an app's custom domains."""


@domains.command()
@click.argument("host")
@project_option
@starts_a_deployment
def add(client: Client, printer: Printer, host: str, project: str | None, request_id: str, no_wait: bool) -> ExitCode:
    """Serve an app at HOST too, such as shop.example.com.

    Without the service token, the first try names a DNS record that proves that the domain is yours. Create it, and
    run the command again.
    """
    project = project_or_default(project)
    result = client.add_domain(project, host, request_id=request_id, requested_by=REQUESTED_BY)
    return report_result(client, printer, project, result, wait=not no_wait)


@domains.command("list")
@project_argument()
@with_client
def list_(client: Client, printer: Printer, project: str) -> None:
    """List an app's domains, with their certificates and the DNS records that they still need."""
    found = client.list_domains(project)
    if printer.as_json:
        printer.json({"domains": found})
    elif found:
        rows = [(each.host, domain_state_name(each.state), certificate_state(each), each.url) for each in found]
        printer.table([("DOMAIN", "STATE", "CERTIFICATE", "URL"), *rows])
        for domain in found:
            for advice in domain_advice(domain):
                printer.message(advice)
    else:
        printer.message(f"{project} has no custom domains. Add one with `shiponce domains add HOST`.")


@domains.command()
@click.argument("host")
@project_option
@starts_a_deployment
def remove(
    client: Client, printer: Printer, host: str, project: str | None, request_id: str, no_wait: bool
) -> ExitCode:
    """Stop serving an app at HOST. Remove its DNS records too, because another project may then add it."""
    project = project_or_default(project)
    if result := client.remove_domain(project, host, request_id=request_id, requested_by=REQUESTED_BY):
        return report_result(client, printer, project, result, wait=not no_wait)
    printer.message(f"Removed {host} from {project}. It was never verified, so nothing was served there.", "green")
    if printer.as_json:
        done = NextAction(Action.DONE, "It was removed. There is nothing more to do.")
        printer.json({"status": "succeeded", "project_id": project, "started": False, "next_action": done})
    return ExitCode.OK
