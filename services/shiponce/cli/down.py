"""`shiponce down`"""

import click

from shiponce.dev import stack
from shiponce.settings import Settings


@click.command("down")
def command() -> None:
    """Stop whatever runs from the data folder.

    That is `shiponce dev`, services started by `shiponce serve`, the gateway, live apps and the managed database.
    Apps, releases and history are kept.
    """
    data_dir = Settings.load().data_dir
    for folder in (data_dir, *data_dir.glob("demos/*")):
        if folder.is_dir():
            stack.down(folder)
    click.echo(f"Nothing is running from {data_dir} now.")
