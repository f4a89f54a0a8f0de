"""`shiponce mcp`: serves the agent tools over stdin and stdout."""

from pathlib import Path

import click

from shiponce.agent.local import make_server
from shiponce.cli.client_command import project_option, project_or_default


@click.command("mcp")
@click.option(
    "--root",
    required=True,
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="The folder that the agent may publish from.",
)
@project_option
def command(root: str, project: str | None) -> None:
    """Serve tools for one app to an agent, over MCP on stdin and stdout.

    An MCP client starts this command. Give it a project token in SHIPONCE_TOKEN, unless it uses a local
    `shiponce dev`.
    """
    make_server(Path(root).resolve(), project_or_default(project, root)).run()
