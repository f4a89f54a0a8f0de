"""What the client commands share: a client, --json, the choice of project, and errors without a traceback."""

import functools
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from shiponce.cli.exits import Exit
from shiponce.cli.screen import Screen
from shiponce.client import (
    BadSource,
    Client,
    ConfigurationError,
    InvalidArgument,
    ShiponceError,
    SlugTaken,
    Unavailable,
    name_for,
    next_action,
)

Command = Callable[..., Any]


def with_client(command: Callable[..., Exit | None]) -> Command:
    """Passes a `Client` and a `Screen` first, and exits with the code that the command returns."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout.")
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        screen = Screen(as_json)
        log = logging.getLogger("shiponce.client")
        log.setLevel(logging.INFO)
        log.handlers = [_OutageNotice(screen)]
        try:
            with Client() as client:
                code = command(client, screen, **options)
        except UnicodeEncodeError:
            code = _report(screen, InvalidArgument("An argument is not valid UTF-8. Type it again."))
        except ShiponceError as error:
            code = _report(screen, error)
        if code:
            sys.exit(code)

    return run


project_option = click.option(
    "-p", "--project", metavar="ID", help="The app. Default: SHIPONCE_PROJECT, or else the folder's name."
)


def project_argument(metavar: str = "[PROJECT]") -> Callable[[Command], Command]:
    """Gives the command a `project`: its argument, or --project, or the default."""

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
    """An empty id, as from an unset shell variable, is passed on to be refused, and never taken for the default."""
    if project is not None:
        return project
    try:
        return os.environ.get("SHIPONCE_PROJECT", "").strip() or name_for(path)
    except FileNotFoundError:
        raise click.UsageError("The current folder no longer exists. Change to one that does.") from None


def _report(screen: Screen, error: ShiponceError) -> Exit:
    code, message = Exit.ERROR, str(error)
    if isinstance(error, Unavailable):  # This includes InternalError: after either, the outcome is unknown.
        code = Exit.UNREACHABLE
        if error.request_id:
            message += f"\nIt may have started. To repeat it safely, add --request-id {error.request_id}"
    elif isinstance(error, BadSource | ConfigurationError | InvalidArgument):
        code = Exit.USAGE
    slug_is_refused = isinstance(error, SlugTaken) or (isinstance(error, InvalidArgument) and error.field == "slug")
    if slug_is_refused and "slug" in (context := click.get_current_context()).params and not context.params["slug"]:
        message += " Pass it with --slug."
    screen.say(f"Error: {message}", "red", err=True)
    if screen.as_json:
        kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(error).__name__).lower()
        screen.json({"status": "error", "error": kind, "message": message, "next_action": next_action(error)})
    return code


class _OutageNotice(logging.Handler):
    """Says once in each outage why nothing is happening. A blip goes unmentioned."""

    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen, self._said = screen, False

    def emit(self, record: logging.LogRecord) -> None:
        lasting = getattr(record, "failing_seconds", 0) >= 2
        if lasting and not self._said:
            self._screen.note("The Publish service is not answering. Trying again...")
        self._said = lasting
