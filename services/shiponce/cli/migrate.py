"""`shiponce migrate`: applies the database migrations without starting a replica."""

import click
import uvloop

from shiponce import logs
from shiponce.publish.schema_setup import migrate
from shiponce.publish.settings import PublishSettings


@click.command("migrate")
def command() -> None:
    """Bring the database's schema up to date.

    Works on SHIPONCE_DATABASE_URL. A Publish replica does the same as it starts; run this to do it ahead of a rollout.
    """
    logs.configure()
    uvloop.run(migrate(PublishSettings.load()))
    click.echo("The database is up to date.")
