"""The entry point. It imports a command only to run it, so that client commands load no server code."""

import importlib
import io
import os
import sys

import click

from shiponce.cli.exits import Exit
from shiponce.problems import SetupError

# By heading: each command's name, its "module:attribute" in this package, and its line in --help.
COMMANDS = {
    "Publish": {
        "publish": ("publish:publish", "Publish a folder or archive, and follow its build"),
        "watch": ("deployments:watch", "Follow a deployment's log to its end"),
        "status": ("deployments:status", "Show an app or a deployment"),
        "cancel": ("deployments:cancel", "Cancel a deployment"),
        "rollback": ("publish:rollback", "Serve an earlier release again"),
        "mcp": ("mcp:command", "Serve publishing tools to an agent"),
    },
    "Manage apps": {
        "apps": ("apps:apps", "List apps"),
        "history": ("apps:history", "List an app's deployments"),
        "output": ("apps:output", "Show what a running app printed last"),
        "vars": ("variables:variables", "Set, unset, list or import an app's variables"),
        "rename": ("publish:rename", "Move an app to another slug"),
        "delete": ("publish:delete", "Take an app offline and free its slug"),
        "register": ("apps:register", "Record an app that is online already"),
        "token": ("apps:token", "Mint a short-lived token for one project"),
    },
    "Run shiponce": {
        "demo": ("demo:command", "Publish a bundled app three times at once"),
        "dev": ("dev:command", "Run everything on this machine"),
        "down": ("down:command", "Stop whatever runs from the data folder"),
        "serve": ("serve:command", "Run one service"),
        "doctor": ("doctor:command", "Check a set-up, and say what to fix"),
        "migrate": ("migrate:command", "Bring the database's schema up to date"),
    },
}
_PLACES = {name: place for section in COMMANDS.values() for name, (place, _) in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _PLACES:
            return None
        module, _, attribute = _PLACES[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"shiponce.cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(8), summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> object:
        """click would give exit code 1 to each of these."""
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except SetupError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo(err=True)
            sys.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            # Python flushes stdout as it exits, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(Exit.PIPE_CLOSED)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="shiponce", prog_name="shiponce")
def shiponce() -> None:
    """Publish apps: many presses, one build, one ordered log.

    Start `shiponce dev`, then run `shiponce publish` in an app's folder. To use a service elsewhere, set
    SHIPONCE_PUBLISH_ADDRESS and SHIPONCE_TOKEN.
    """


def main() -> None:
    # gRPC reads both as it is imported. With its fork handlers on, some child processes crash as they start.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log may hold what the terminal's encoding lacks.
    shiponce(prog_name="shiponce")
