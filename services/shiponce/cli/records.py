"""The commands that change an app's record and deploy nothing: register and update."""

import click

from shiponce.cli.client_command import project_argument, with_client
from shiponce.cli.options import name_option, reason_option
from shiponce.cli.printer import Printer
from shiponce.client import Client
from shiponce.client.naming import slug_for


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
@name_option("--tenant", help="The customer whose app it is. The app need not exist yet.")
@click.option("--no-tenant", is_flag=True, help="Take the app away from its tenant.")
@click.option("--url", help="Where a registered app is served.")
@reason_option
@with_client
def update(
    client: Client, printer: Printer, project: str, tenant: str, no_tenant: bool, url: str | None, reason: str
) -> None:
    """Assign an app to a tenant, or correct a registered app's URL. This needs the service token."""
    if tenant and no_tenant:
        raise click.UsageError("Choose --tenant or --no-tenant, not both.")
    if not (tenant or no_tenant) and url is None:
        raise click.UsageError("Say what to change: --tenant, --no-tenant or --url.")
    app = client.update_app(project, tenant="" if no_tenant else tenant or None, url=url, reason=reason)
    if tenant or no_tenant:
        printer.message(f"{project} belongs to {app.tenant or 'no tenant'}.")
    if url is not None:
        printer.message(f"{project} is at {app.url}")
    if printer.as_json:
        printer.json({"app": app})
