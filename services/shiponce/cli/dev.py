"""`shiponce dev`: runs everything on this machine until Ctrl-C."""

from contextlib import suppress

import click

from shiponce.client import connection
from shiponce.console.settings import ConsoleSettings
from shiponce.dev import credentials, stack
from shiponce.orchestrator.local.addresses import of_slug
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.settings import OrchestratorSettings


@click.command("dev")
def command() -> None:
    """Run the database, the gateway, both services and the web console on this machine.

    It needs no settings, and the other commands find it by themselves. Ctrl-C stops all of it; apps and their history
    are kept in the data folder for the next time.
    """
    stack.interrupt_on_signals()
    settings = OrchestratorSettings.load()
    addresses = stack.configured_addresses() | {"console": ConsoleSettings.load().console_address}
    dev_file = settings.data_dir / connection.DEV_FILE
    click.echo("Starting shiponce...")
    with suppress(KeyboardInterrupt), stack.run(settings.data_dir, addresses, warn) as local:
        try:
            credentials.write_private(dev_file, {"address": local.address, "token": local.token})
            _print_summary(local, settings)
            local.supervise()
        finally:
            dev_file.unlink(missing_ok=True)
    click.echo("\nStopped.")


def warn(text: str) -> None:
    click.echo(f"{click.style('Warning:', fg='yellow', bold=True)} {text}", err=True)


def _print_summary(local: stack.LocalStack, settings: OrchestratorSettings) -> None:
    console = stack.reachable(local.services["console"].address)
    rows = {
        "Console": f"{'https' if settings.tls_key_file else 'http'}://{console}/#code={local.sign_in_code}",
        "Apps": of_slug("{slug}", settings, HttpsSettings.load()),
        "Publish API": f"{local.address} (gRPC; its token is in {connection.DEV_FILE})",
        "Database": "managed PostgreSQL" if local.database else "from SHIPONCE_DATABASE_URL",
        "Data and logs": str(settings.data_dir),
    }
    if settings.backend != "local":
        rows["Apps"] = f"on the {settings.backend} back end"
    click.secho("\n  shiponce is ready\n", fg="green", bold=True)
    for label, value in rows.items():
        click.echo(f"  {click.style(label.ljust(15), dim=True)}{value}")
    click.echo(f"\n  In an app's folder, run {click.style('shiponce publish', bold=True)}. Ctrl-C stops everything.")
