"""The entry point. It imports a command only to run it, so that client commands load no server code."""

import importlib
import io
import os
import sys

import click

from shiponce.cli.exit_codes import ExitCode
from shiponce.problems import SetupError

# The sections of --help. Each maps a command's name to its "module:attribute" in this package and its summary.
COMMANDS = {
    "Publish": {
        "publish": ("publish:publish", "Publish or preview a folder or archive, and follow its build"),
        "promote": ("previews:promote", "Make a preview live, without building"),
        "previews": ("previews:previews", "List or remove an app's previews"),
        "plan": ("plan:command", "Show how a source would be built and run"),
        "watch": ("deployments:watch", "Follow a deployment's log to its end"),
        "status": ("deployments:status", "Show an app or a deployment"),
        "cancel": ("deployments:cancel", "Cancel a deployment"),
        "rollback": ("publish:rollback", "Serve an earlier release again"),
        "mcp": ("mcp:command", "Serve publishing tools to an agent"),
    },
    "Manage apps": {
        "apps": ("apps:apps", "List apps"),
        "deployments": ("apps:deployments", "List the deployments of all apps"),
        "history": ("apps:history", "List an app's deployments"),
        "output": ("apps:output", "Show what a running app printed last"),
        "vars": ("variables:variables", "Set, unset, list or import an app's variables"),
        "domains": ("domains:domains", "Add, list or remove an app's custom domains"),
        "data": ("data:data", "Export or import an app's data"),
        "rename": ("publish:rename", "Move an app to another slug"),
        "delete": ("delete:delete", "Take an app offline and free its slug"),
        "register": ("records:register", "Record an app that is already online"),
        "update": ("records:update", "Assign an app to a tenant, or correct its URL"),
    },
    "Serve customers": {
        "token": ("keys:token", "Create a short-lived token for one project"),
        "keys": ("keys:keys", "Create, list or revoke keys"),
        "audit": ("keys:audit", "List changes, and who made them"),
        "limits": ("tenants:limits", "Show or set tenants' limits"),
        "usage": ("tenants:usage", "Show builds and stored bytes by tenant"),
        "suspend": ("restrictions:suspend", "Take an app offline, and keep its releases"),
        "resume": ("restrictions:resume", "Bring a suspended app back"),
        "freeze": ("restrictions:freeze", "Refuse an app's publishes"),
        "unfreeze": ("restrictions:unfreeze", "Allow them again"),
    },
    "Run shiponce": {
        "demo": ("demo:command", "Publish a bundled app three times at once"),
        "dev": ("dev:command", "Run everything on this machine"),
        "down": ("down:command", "Stop whatever runs from the data folder"),
        "serve": ("serve:command", "Run one service"),
        "doctor": ("doctor:command", "Check a set-up, and say what to fix"),
        "migrate": ("migrate:command", "Bring the database's schema up to date"),
        "rekey": ("maintenance:rekey", "Encrypt all variables under the first secret key"),
        "reconcile": ("maintenance:reconcile", "Compare the database with what is served"),
    },
}
_IMPORT_PATHS = {name: import_path for section in COMMANDS.values() for name, (import_path, _) in section.items()}
_SDK_FILES_ADVICE = (
    "Installing or removing shiponce-client replaces or deletes files that shiponce needs too. Run `pip uninstall "
    "shiponce-client`, and then `pip install --force-reinstall --no-deps` with the wheel, folder or URL of shiponce."
)


class _LazyGroup(click.Group):
    """A command group that imports a command's module only when that command is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_IMPORT_PATHS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _IMPORT_PATHS:
            return None
        module, _, attribute = _IMPORT_PATHS[cmd_name].partition(":")
        try:
            command: click.Command = getattr(importlib.import_module(f"shiponce.cli.{module}"), attribute)
        except ImportError as error:
            if (error.name or "").startswith(("shiponce.client", "shiponce.v1")):
                raise click.ClickException(f"{error}. {_SDK_FILES_ADVICE}") from error
            raise
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(11), summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> object:
        """Reports a SetupError without a traceback. Gives Ctrl-C and a closed pipe their usual exit codes, not 1."""
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except SetupError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo(err=True)
            sys.exit(ExitCode.INTERRUPTED)
        except BrokenPipeError:
            # Python flushes stdout as it exits. Pointing stdout at /dev/null keeps that from failing too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(ExitCode.PIPE_CLOSED)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="shiponce", prog_name="shiponce")
def shiponce() -> None:
    """Publish apps. Publishes that arrive together share one build and one ordered log.

    Start `shiponce dev`, then run `shiponce publish` in an app's folder. To use a service elsewhere, set
    SHIPONCE_PUBLISH_ADDRESS and SHIPONCE_TOKEN.
    """


def main() -> None:
    # gRPC reads both variables when it is imported. With its fork support on, some child processes crash as they start.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Python sets a stream to None if it was closed, as by `>&-`. What would be printed there is discarded instead.
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:
            setattr(sys, stream, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115, PTH123
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log may contain characters that the terminal's encoding does not have.
        sys.stdout.reconfigure(errors="backslashreplace")
    shiponce(prog_name="shiponce")
