"""`shiponce vars`: the commands for an app's environment variables."""

import re
import sys
from typing import IO

import click

from shiponce import envfile
from shiponce.cli.client_command import project_option, project_or_default, with_client
from shiponce.cli.printer import Printer
from shiponce.client import Client, InvalidArgument
from shiponce.v1.deployment_pb2 import Variable

_unmasked_option = click.option("--unmasked", is_flag=True, help="The values are not secret, and may appear in logs.")
_for_previews_option = click.option(
    "--for-previews", is_flag=True, help="Give these secrets to previews too. Previews get every unmasked variable."
)


@click.group("vars")
def variables() -> None:
    """Set, unset, list or import an app's environment variables. A change takes effect at the next publish."""


@variables.command("set")
@click.argument("pairs", metavar="NAME=VALUE...", nargs=-1, required=True)
@project_option
@_unmasked_option
@_for_previews_option
@with_client
def set_(client: Client, printer: Printer, pairs: tuple[str, ...], project: str | None, **marks: bool) -> None:
    """Set variables. Give one NAME alone to read its value from stdin, which keeps it out of the shell's history."""
    parts = [pair.partition("=") for pair in pairs]
    # The message does not quote the bad argument, because it may be a secret.
    if not all(envfile.NAME.fullmatch(name) and (equals or len(parts) == 1) for name, equals, _ in parts):
        raise click.UsageError(
            "Write each as NAME=VALUE, where NAME is letters, digits and _ and starts with no digit."
        )
    values = {name: value if equals else _read_value(name) for name, equals, value in parts}
    _set_variables(client, printer, project_or_default(project), values, **marks)


@variables.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@project_option
@with_client
def unset(client: Client, printer: Printer, names: tuple[str, ...], project: str | None) -> None:
    """Remove variables."""
    if not all(envfile.NAME.fullmatch(name) for name in names):
        raise click.UsageError("Give only names, without values.")
    project = project_or_default(project)
    if not_set := set(names) - {variable.name for variable in client.list_variables(project)}:
        printer.warning(f"Not set in the first place: {', '.join(sorted(not_set))}")
    _report_change(printer, f"Unset {', '.join(names)} for {project}.", client.update_variables(project, unset=names))


@variables.command("list")
@project_option
@with_client
def list_(client: Client, printer: Printer, project: str | None) -> None:
    """List the names of an app's variables. Values are never shown."""
    project = project_or_default(project)
    found = client.list_variables(project)
    if printer.as_json:
        _print_json(printer, found)
    elif found:
        printer.table([("NAME", "IN LOGS", "IN PREVIEWS"), *map(_row, found)])
    else:
        printer.message(f"{project} has no variables.")


@variables.command("import")
@click.argument("file", type=click.File("rb"), default=".env")
@project_option
@_unmasked_option
@_for_previews_option
@with_client
def import_(client: Client, printer: Printer, file: IO[bytes], project: str | None, **marks: bool) -> None:
    """Set every variable of a .env file, and keep the app's others. FILE defaults to .env, and - is stdin."""
    values, reserved = envfile.importable(file, file.name)
    if reserved:
        printer.warning(f"Left out {', '.join(reserved)}: the platform sets PORT and SHIPONCE_*.")
    if not values:
        raise InvalidArgument(f"{file.name} has no variables to import. Write one NAME=value on each line.")
    _set_variables(client, printer, project_or_default(project), values, **marks)


def _set_variables(
    client: Client, printer: Printer, project: str, values: dict[str, str], unmasked: bool, for_previews: bool
) -> None:
    losing_the_mark = []
    if not (unmasked or for_previews):
        losing_the_mark = [
            each.name for each in client.list_variables(project) if each.for_previews and each.name in values
        ]
    updated = client.update_variables(project, values, unmasked=unmasked, for_previews=for_previews)
    if losing_the_mark:
        printer.warning(
            f"New previews no longer get {', '.join(losing_the_mark)}. If they should, repeat this with --for-previews."
        )
    _report_change(printer, f"Set {', '.join(values)} for {project}.", updated)


def _row(variable: Variable) -> tuple[str, ...]:
    in_previews = variable.unmasked or variable.for_previews
    return variable.name, "shown" if variable.unmasked else "masked", "yes" if in_previews else "no"


def _read_value(name: str) -> str:
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, err=True))
    text = envfile.read_text(sys.stdin.buffer, "The value on stdin") if sys.stdin else ""
    if not text:
        raise click.UsageError(f"There is no value on stdin. To set an empty one, write {name}=")
    return re.sub(r"\r?\n\Z", "", text)


def _report_change(printer: Printer, summary: str, updated: list[Variable]) -> None:
    printer.message(f"{summary} This takes effect at the next publish.")
    if printer.as_json:
        _print_json(printer, updated)


def _print_json(printer: Printer, found: list[Variable]) -> None:
    listed = [{"name": each.name, "unmasked": each.unmasked, "for_previews": each.for_previews} for each in found]
    printer.json({"variables": listed})
