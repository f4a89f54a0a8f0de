"""The commands for credentials: token and keys, and audit, which shows what each credential has done."""

import time
from datetime import timedelta
from typing import Literal

import click

from shiponce.cli.client_command import project_argument, with_client
from shiponce.cli.formats import local_time
from shiponce.cli.options import name_option, parse_duration, reason_option
from shiponce.cli.printer import Printer
from shiponce.client import Client
from shiponce.client.operator_methods import KEY_SCOPES, KeyScope
from shiponce.v1.audit_pb2 import AuditEntry
from shiponce.v1.keys_pb2 import Key

_SCOPE_NAMES = {value: name for name, value in KEY_SCOPES.items()}


@click.command()
@project_argument()
@click.option("--scope", type=click.Choice(["watch", "publish"]), default="watch", show_default=True)
@click.option(
    "--ttl",
    type=click.IntRange(1, 86400),
    default=900,
    show_default=True,
    metavar="SECONDS",
    help="The token's lifetime.",
)
@with_client
def token(client: Client, printer: Printer, project: str, scope: Literal["watch", "publish"], ttl: int) -> None:
    """Create a short-lived token for one project, and print it. This needs the service token."""
    created = client.create_token(project, scope, ttl_seconds=ttl)
    if printer.as_json:
        printer.json(created)
    else:
        printer.lines([created.token])
        printer.message(f"It can {scope} {project} until {local_time(created.expire_time)}.", err=True)


@click.group()
def keys() -> None:
    """Create, list or revoke keys. These commands need the service token."""


@keys.command()
@name_option("-p", "--project", help="The one app that it reaches.")
@name_option("--tenant", help="The tenant whose apps it reaches.")
@click.option("--scope", type=click.Choice(list(KEY_SCOPES), case_sensitive=False), required=True)
@click.option("--name", default="", help="What it is for.")
@click.option("--ttl", metavar="DURATION", callback=parse_duration, help="Such as 3600, 12h or 90d. Default: no end.")
@with_client
def create(
    client: Client, printer: Printer, project: str, tenant: str, scope: KeyScope, name: str, ttl: timedelta | None
) -> None:
    """Create a key, and print it. It is shown only this once.

    \b
    Scopes:
      watch    read an app's state, history and logs
      preview  also make, cancel and remove previews; it cannot change what is live
      publish  also publish, promote, cancel and roll back
      manage   also change variables, the slug and domains, export and import data,
               and read the audit log
      read     watch all apps, and read usage and the audit log; it takes no project or tenant
    """
    if scope != "read" and bool(project) == bool(tenant):
        raise click.UsageError(f"A {scope} key needs either --project or --tenant.")
    ttl_seconds = None if ttl is None else ttl.total_seconds()
    created = client.create_key(scope, project_id=project, tenant=tenant, name=name, ttl_seconds=ttl_seconds)
    if printer.as_json:
        printer.json({"id": created.key.id, "key": created.secret})
    else:
        printer.lines([created.secret])
        printer.message(f"Its id is {created.key.id}. Store the key now: it cannot be shown again.", err=True)


@keys.command("list")
@name_option("-p", "--project", help="Only this app's.")
@name_option("--tenant", help="Only this tenant's.")
@with_client
def list_(client: Client, printer: Printer, project: str, tenant: str) -> None:
    """List keys, with when each was last used."""
    found = client.list_keys(project_id=project, tenant=tenant)
    if printer.as_json:
        printer.json({"keys": found})
    elif found:
        printer.table([("ID", "SCOPE", "FOR", "STATE", "LAST USED", "NAME"), *map(_key_row, found)])
    else:
        printer.message("There are no keys. Make one with `shiponce keys create`.")


@keys.command()
@click.argument("key_id", metavar="ID")
@reason_option
@with_client
def revoke(client: Client, printer: Printer, key_id: str, reason: str) -> None:
    """End a key for good."""
    key = client.revoke_key(key_id, reason=reason)
    printer.message(f"Revoked {key.id}. Within 5 seconds every replica refuses it, and ends its streams.")
    if printer.as_json:
        printer.json({"key": key})


@click.command()
@name_option("-p", "--project", help="Only this app's changes.")
@name_option("--tenant", help="Only this tenant's.")
@click.option("-n", "--limit", type=click.IntRange(min=1), help="The most to list. Default: all.")
@with_client
def audit(client: Client, printer: Printer, project: str, tenant: str, limit: int | None) -> None:
    """List changes, newest first, each with the credential that made it."""
    found = client.list_audit_entries(project_id=project, tenant=tenant, limit=limit)
    if printer.as_json:
        printer.json({"entries": found})
    elif found:
        printer.table([("TIME", "ACTION", "CREDENTIAL", "PROJECT", "TENANT", "DETAILS"), *map(_entry_row, found)])
    else:
        printer.message("The audit log has no such entries.")


def _key_row(key: Key) -> tuple[str, ...]:
    reach = key.project_id or (f"tenant {key.tenant}" if key.tenant else "all apps")
    last_used = local_time(key.last_use_time) if key.HasField("last_use_time") else "never"
    return key.id, _SCOPE_NAMES.get(key.scope, "unknown"), reach, _key_state(key), last_used, key.name


def _key_state(key: Key) -> str:
    if key.HasField("revoke_time"):
        return "revoked"
    if not key.HasField("expire_time"):
        return "valid"
    return "expired" if key.expire_time.seconds < time.time() else f"valid until {local_time(key.expire_time)}"


def _entry_row(entry: AuditEntry) -> tuple[str, ...]:
    # Each value is quoted, so that a caller's own text cannot look like another detail.
    details = " ".join(f"{name}={value!r}" for name, value in sorted(entry.details.items()))
    return local_time(entry.time), entry.action, entry.credential, entry.project_id, entry.tenant, details
