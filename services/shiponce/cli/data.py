"""`shiponce data`: backs up and restores an app's data folder."""

from pathlib import Path

import click

from shiponce.cli.client_command import project_option, with_client
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.following import report_result
from shiponce.cli.formats import format_size
from shiponce.cli.options import (
    REQUESTED_BY,
    confirm,
    require_terminal,
    split_project,
    starts_a_deployment,
    yes_option,
)
from shiponce.cli.printer import Printer
from shiponce.client import Client, FileNotWritten

# The default of Publish's setting. This command cannot read the value that a platform has chosen.
DEFAULT_MAX_SOURCE_BYTES = 1 << 30

_file_argument = click.argument("names", metavar="[PROJECT] FILE", nargs=-1, required=True)


@click.group()
def data() -> None:
    """Back up or restore the folder that `data` names in an app's shiponce.toml."""


@data.command()
@_file_argument
@project_option
@click.option("--deleted", is_flag=True, help="Export what the last delete left, even if the app has been made again.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@with_client
def export(
    client: Client, printer: Printer, names: tuple[str, ...], project: str | None, deleted: bool, overwrite: bool
) -> None:
    """Save an app's data, as it was at one moment, in FILE, which is a .tar.gz.

    The app is paused while the data is copied. FILE appears only once it is whole.
    """
    project, name = split_project(names, project, "the file")
    if not name.lower().endswith((".tar.gz", ".tgz")):  # This also catches a project that is given without a file.
        raise click.UsageError("Name a file that ends in .tar.gz, as in: shiponce data export shop backup.tar.gz")
    if Path(name).is_file() and not overwrite:
        raise FileNotWritten(f"{name} exists already. Name another file, or add --overwrite.")
    size = client.export_data(project, name, deleted=deleted, overwrite=overwrite, on_progress=printer.export_progress)
    printer.message(f"Exported the data of {project} to {name} ({format_size(size)}).", "green")
    if size > DEFAULT_MAX_SOURCE_BYTES:
        printer.warning(
            f"This is more than an import accepts by default ({format_size(DEFAULT_MAX_SOURCE_BYTES)}).\n"
            f"To restore it, the platform's SHIPONCE_MAX_SOURCE_BYTES must be at least {size}."
        )
    if app_folder := next((each for each in Path(name).resolve().parents if (each / "shiponce.toml").exists()), None):
        printer.warning(
            f"The file is inside the app's folder, {app_folder}.\n"
            "Move it out, or list it in .gitignore, so that the next publish does not upload it."
        )
    if printer.as_json:
        printer.json({"status": "succeeded", "project_id": project, "file": name, "size_bytes": size})


@data.command("import")
@_file_argument
@project_option
@yes_option
@starts_a_deployment
def import_(
    client: Client,
    printer: Printer,
    names: tuple[str, ...],
    project: str | None,
    yes: bool,
    request_id: str,
    no_wait: bool,
) -> ExitCode:
    """Replace ALL of an app's data with that of FILE, which `data export` made, and restart its server.

    It asks first, unless given --yes. If the import fails, the data is as it was.
    """
    project, name = split_project(names, project, "the file")
    if not Path(name).is_file():
        raise click.UsageError(f"{name} is not a file. Name a .tar.gz that `shiponce data export` made.")
    if not yes:
        require_terminal("replace the app's data")
        current = client.get_data(project).current
        printer.warning(
            f"This replaces all of the data of {project} ({format_size(current.size_bytes)}) with that of {name}, "
            "and cannot be undone.\nTo keep today's data, first run: "
            f"shiponce data export {project} FILE.tar.gz"
        )
        confirm("Replace it?")
    result = client.import_data(
        project, name, request_id=request_id, requested_by=REQUESTED_BY, on_progress=printer.upload_progress
    )
    return report_result(client, printer, project, result, wait=not no_wait)
