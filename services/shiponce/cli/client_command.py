"""Decorators for the commands that call the Publish service.

They provide the client, the --json flag and the choice of project, and they report errors without a traceback.
"""

import functools
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.printer import Printer
from shiponce.client import (
    BadSource,
    Client,
    ConfigurationError,
    DomainNotVerified,
    FileNotWritten,
    InvalidArgument,
    ShiponceError,
    SlugTaken,
    TenantLimitReached,
    Unavailable,
    name_for,
    next_action,
)

Command = Callable[..., Any]


def with_client(command: Callable[..., ExitCode | None]) -> Command:
    """Passes a `Client` and a `Printer` as the first two arguments, and exits with the code that is returned."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout.")
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        printer = Printer(as_json)
        log = logging.getLogger("shiponce.client")
        log.setLevel(logging.INFO)
        log.handlers = [_SdkNotices(printer)]
        try:
            with Client() as client:
                code = command(client, printer, **options)
        except UnicodeEncodeError:
            code = _report_error(printer, InvalidArgument("An argument is not valid UTF-8. Type it again."))
        except ShiponceError as error:
            code = _report_error(printer, error)
        if code:
            sys.exit(code)

    return run


project_option = click.option(
    "-p", "--project", metavar="ID", help="The app. Default: SHIPONCE_PROJECT, or else the folder's name."
)


def project_argument(metavar: str = "[PROJECT]") -> Callable[[Command], Command]:
    """Gives the command a `project`, taken from its positional argument, from --project, or from the default."""

    def decorate(command: Command) -> Command:
        @click.argument("name", metavar=metavar, required=False)
        @project_option
        @functools.wraps(command)
        def run(name: str | None, project: str | None, **options: Any) -> None:
            if name is not None and project is not None:
                raise click.UsageError("Give the argument or --project, not both.")
            command(project=project_or_default(project if name is None else name), **options)

        return run

    return decorate


def project_or_default(project: str | None, path: str = ".") -> str:
    """Returns `project` if it was given, or else SHIPONCE_PROJECT, or else a name derived from the path.

    An empty id, as from an unset shell variable, counts as given. The service then refuses it, which is safer than
    acting on the default project.
    """
    if project is not None:
        return project
    try:
        return os.environ.get("SHIPONCE_PROJECT", "").strip() or name_for(path)
    except FileNotFoundError:
        raise click.UsageError("The current folder no longer exists. Change to one that does.") from None


def _report_error(printer: Printer, error: ShiponceError) -> ExitCode:
    code, message = ExitCode.ERROR, str(error)
    if isinstance(error, Unavailable):  # This includes InternalError: after either, the outcome is unknown.
        code = ExitCode.UNREACHABLE
        if error.request_id:
            how = f"run: {printer.command_to_repeat}" if printer.command_to_repeat else "add"
            message += f"\nIt may have started. To repeat it safely, {how} --request-id {error.request_id}"
    elif isinstance(error, BadSource | ConfigurationError | FileNotWritten | InvalidArgument):
        code = ExitCode.USAGE
    slug_is_refused = isinstance(error, SlugTaken) or (isinstance(error, InvalidArgument) and error.field == "slug")
    slug_option_is_unused = click.get_current_context().params.get("slug") == ""
    if slug_is_refused and slug_option_is_unused:
        message += " Pass it with --slug."
    printer.message(f"Error: {message}", "red", err=True)
    if printer.as_json:
        # The class's name in snake case, such as "slug_taken".
        kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(error).__name__).lower()
        report = {"status": "error", "error": kind, "message": message, "next_action": next_action(error)}
        if isinstance(error, TenantLimitReached):
            report |= {"limit": error.limit, "retry_seconds": error.retry_seconds}
        if isinstance(error, DomainNotVerified):
            report |= {"host": error.host, "record": error.record}
        printer.json(report)
    return code


class _SdkNotices(logging.Handler):
    """Prints the SDK's warnings, and tells the user once per outage of two seconds or more that the SDK is retrying."""

    def __init__(self, printer: Printer) -> None:
        super().__init__()
        self._printer, self._already_told = printer, False

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._printer.warning(record.getMessage())
            return
        is_long_outage = getattr(record, "failing_seconds", 0) >= 2
        if is_long_outage and not self._already_told:
            self._printer.warning("The Publish service is not answering. Trying again...")
        self._already_told = is_long_outage
