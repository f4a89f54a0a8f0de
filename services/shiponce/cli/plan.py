"""`shiponce plan`: shows what a build would detect. It needs no service, and runs none of the app's commands."""

import os
import sys
import tempfile
from pathlib import Path

import click

from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.printer import Printer
from shiponce.client import packing
from shiponce.client.errors import BadSource
from shiponce.orchestrator import detect
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.sources import unpack


@click.command("plan")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option("--write", is_flag=True, help="Also save the plan as the folder's shiponce.toml, for you to edit.")
def command(path: Path, write: bool) -> None:
    """Show how the folder or archive at PATH would be built and run. PATH defaults to the current folder.

    It prints the lines with which the build's log would begin, or exits with 3 and the reason why the build would be
    refused. It needs no service, and runs none of the app's commands.
    """
    if write and path.is_file():
        raise click.UsageError("--write needs a folder. Unpack the archive first.")
    printer = Printer(as_json=False)
    try:
        lines, settings = _plan(path)
    except (BadSource, unpack.BadArchive, BuildFailed) as error:
        printer.message(str(error), "red", err=True)
        sys.exit(ExitCode.USAGE if isinstance(error, BadSource) else ExitCode.APP_FAULT)
    printer.lines([part for line in lines for part in line.split("\n")])
    if write:
        file = _write(_app_folder(path), settings)
        printer.message(f"Wrote {file}")


def _plan(path: Path) -> tuple[list[str], str]:
    """Returns the lines to print, and the text of a shiponce.toml for the same plan.

    It packs and unpacks the source as a publish does, so that the same files are left out.
    """
    # No service is asked, so these are the default limits. A platform may have set others.
    defaults = OrchestratorSettings.model_fields
    limits = unpack.Limits(defaults["max_unpacked_bytes"].default, defaults["max_unpacked_entries"].default)
    with packing.open_archive(path) as archive, tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "app")
        notes = unpack.unpack(archive, source, limits)
        plan = detect.plan_for(source)
        return [*notes, *detect.describe(plan)], detect.settings_for(source, plan)


def _app_folder(folder: Path) -> Path:
    """Returns the folder that becomes the source's root: the innermost one that holds every file."""
    paths = [Path(name) for name in packing.list_files(folder)]
    parents = [path.parent for path in paths if not any(map(packing.DESKTOP_METADATA.fullmatch, path.parts))]
    return folder / os.path.commonpath(parents)


def _write(folder: Path, settings: str) -> Path:
    file = folder / "shiponce.toml"
    if existing := next((path for path in folder.iterdir() if path.name.lower() == file.name), None):
        raise click.ClickException(f"{existing} already exists. Edit it, or remove it and run this again.")
    try:
        file.write_text(settings, encoding="utf-8")
    except OSError as error:
        raise click.ClickException(f"Cannot write {file}: {error.strerror}.") from error
    return file
