"""The options and value types that several commands share."""

import re
import sys
from datetime import timedelta

import click

from shiponce.cli.client_command import Command, project_or_default, with_client

REQUESTED_BY = "cli"
_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

reason_option = click.option("--reason", default="", help="Why, for the audit log.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")


def starts_a_deployment(command: Command) -> Command:
    """Like `with_client`, and also adds --request-id and --no-wait."""
    request_id = click.option(
        "--request-id", default="", help="Repeating the command with this id cannot run it twice."
    )
    no_wait = click.option("--no-wait", is_flag=True, help="Return once it has started.")
    return request_id(no_wait(with_client(command)))


def require_terminal(purpose: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise click.UsageError(f"There is no terminal to confirm on. Add --yes to {purpose}.")


def confirm(question: str) -> None:
    if not click.confirm(question, err=True):
        raise click.Abort


def split_project(names: tuple[str, ...], project: str | None, last_name: str) -> tuple[str, str]:
    """Returns the project and the last argument of a command whose arguments are `[PROJECT] SOMETHING`."""
    if len(names) > (2 if project is None else 1):
        raise click.UsageError(f"Name the project once, then {last_name}.")
    return project_or_default(names[0] if len(names) == 2 else project), names[-1]


def name_option(*names: str, help: str) -> Command:
    """An option that names a project or a tenant.

    Without it, most commands act on all of them. So an empty value, as from an unset shell variable, is refused.
    """

    def not_empty(_: click.Context, __: click.Parameter, value: str | None) -> str:
        if value == "":
            raise click.BadParameter("It is empty. Give a name, or leave the option out.")
        return value or ""

    return click.option(*names, metavar="ID", callback=not_empty, help=help)


def parse_labels(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("Write it as KEY=VALUE, such as region=eu.")
    return dict(pair.split("=", 1) for pair in pairs)


def parse_duration(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})([smhd]?)", text.strip().lower())
    if match is None:
        raise click.BadParameter("Write it as a number of seconds, or as in 90s, 10m, 2h or 30d.")
    return timedelta(seconds=int(match[1]) * _SECONDS_BY_UNIT[match[2]])
