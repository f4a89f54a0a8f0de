"""The commands for tenants: limits and usage."""

from datetime import datetime

import click

from shiponce.cli.client_command import Command, with_client
from shiponce.cli.options import name_option, reason_option
from shiponce.cli.printer import Printer
from shiponce.client import Client
from shiponce.client.operator_methods import LIMIT_NAMES
from shiponce.v1.tenants_pb2 import Usage

_DAY = click.DateTime(["%Y-%m-%d"])


def _limit_options(command: Command) -> Command:
    for name in reversed(LIMIT_NAMES):
        command = click.option(f"--{name.replace('_', '-')}", metavar="LIMIT", callback=_parse_limit)(command)
    return command


def _parse_limit(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None:
        return None
    word = text.strip().lower()
    if word == "default":
        return word
    if word == "none":
        return 0
    # 0 is refused, because the service reads it as "no limit", while someone who types it may mean "allow none".
    if not (word.isascii() and word.isdigit() and len(word) < 19 and int(word)):
        raise click.BadParameter("Give a whole number from 1 up, `none` for no limit, or `default`.")
    return int(word)


@click.command()
@name_option("--tenant", help="The tenant. Without it, these are the defaults, for every tenant.")
@_limit_options
@reason_option
@with_client
def limits(client: Client, printer: Printer, tenant: str, reason: str, **given: int | str | None) -> None:
    """Show the default limits or one tenant's, after setting those that are given.

    A LIMIT is a number, `none` for no limit, or `default` to drop a tenant's own. An app that has no tenant has the
    default limits to itself.
    """
    maximums = {name: value for name, value in given.items() if isinstance(value, int)}
    unset = [name for name, value in given.items() if value == "default"]
    if maximums or unset:
        client.set_limits(maximums, tenant=tenant, unset=unset, reason=reason)
    found = client.get_limits(tenant)
    if printer.as_json:
        own = {field.name: maximum for field, maximum in found.own.ListFields()}
        effective = {name: getattr(found.effective, name) or None for name in LIMIT_NAMES}
        printer.json({"tenant": tenant, "limits": effective, "own": own})
        return
    rows = [("LIMIT", "MAXIMUM", "SET FOR")]
    for name in LIMIT_NAMES:
        maximum = getattr(found.effective, name)
        is_own = tenant and found.own.HasField(name)  # type: ignore[arg-type]
        rows.append(
            (name.replace("_", "-"), f"{maximum:,}" if maximum else "none", tenant if is_own else "all tenants")
        )
    printer.table(rows)


@click.command()
@name_option("--tenant", help="Only this tenant.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day to count, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day to count.")
@with_client
def usage(client: Client, printer: Printer, tenant: str, since: datetime | None, until: datetime | None) -> None:
    """Show each tenant's builds and build seconds, and the bytes of its sources that are stored now."""
    found = client.list_usage(tenant=tenant, first_day=since, last_day=until)
    if printer.as_json:
        # Protobuf's JSON mapping would give the counts as strings, which is awkward for a bill.
        printer.json(
            {"usage": [{name: getattr(each, name) for name in Usage.DESCRIPTOR.fields_by_name} for each in found]}
        )
    elif found:
        printer.table([("TENANT", "BUILDS", "BUILD SECONDS", "STORED BYTES"), *map(_usage_row, found)])
    else:
        printer.message("Nothing has been used.")


def _usage_row(each: Usage) -> tuple[str, ...]:
    name = f"{each.tenant} (an app with no tenant)" if each.is_unassigned_app else each.tenant
    return name, f"{each.builds:,}", f"{each.build_seconds:,.1f}", f"{each.stored_bytes:,}"
