"""`shiponce down`: stops every process that was started from the data folder."""

import shutil

import click

from shiponce.dev import stack
from shiponce.problems import SetupError
from shiponce.settings import Settings


@click.command("down")
def command() -> None:
    """Stop whatever runs from the data folder.

    That is `shiponce dev`, services started by `shiponce serve`, the gateway, live apps and the managed database.
    Apps, releases and history are kept. Any folder that an interrupted `shiponce demo` left behind is deleted.
    """
    data_dir = Settings.load().data_dir
    try:
        stack.down(data_dir)  # Processes can outlive a folder that was deleted or moved away.
        for demo in data_dir.glob("demos/*/"):
            stack.down(demo)
            shutil.rmtree(demo, ignore_errors=True)
    except PermissionError as error:
        raise SetupError(f"Cannot use {error.filename}: {error.strerror}. Run this as the user who owns it.") from None
    click.echo(f"Nothing is running from {data_dir} now.")
