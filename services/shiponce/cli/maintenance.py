"""The commands that work through the whole database: rekey and reconcile."""

import click

from shiponce.cli.client_command import with_client
from shiponce.cli.exit_codes import ExitCode
from shiponce.cli.options import reason_option
from shiponce.cli.printer import Printer
from shiponce.client import Client


@click.command()
@with_client
def rekey(client: Client, printer: Printer) -> ExitCode:
    """Encrypt all stored variables again under the first key of SHIPONCE_SECRET_KEY. It is safe to repeat."""
    done = client.rekey()
    printer.message(f"Encrypted {done.reencrypted:,} sets of variables again.")
    if done.unreadable_project_ids:
        printer.warning(
            f"No key can decrypt some variables of: {', '.join(done.unreadable_project_ids)}.\n"
            "Add the key that encrypted them to SHIPONCE_SECRET_KEY, restart the replicas, and run this again."
        )
    else:
        printer.message(
            "The database needs only the first key now, unless a replica of an earlier version is still running. "
            "Older backups still need the older keys.\n"
            f"You can drop those after {done.tokens_expire_time.astimezone():%Y-%m-%d %H:%M}, when the last project "
            "token that they signed has expired.\nRestart the orchestrator with the new key first, if you have not."
        )
    if printer.as_json:
        can_go = None if done.unreadable_project_ids else done.tokens_expire_time.isoformat()
        printer.json(
            {"reencrypted": done.reencrypted, "unreadable": done.unreadable_project_ids, "drop_old_keys_after": can_go}
        )
    return ExitCode.ERROR if done.unreadable_project_ids else ExitCode.OK


@click.command()
@click.option("--apply", is_flag=True, help="Correct the database. Nothing that is served changes.")
@reason_option
@with_client
def reconcile(client: Client, printer: Printer, apply: bool, reason: str) -> ExitCode:
    """Compare the database with what the orchestrator serves, as after a restore, and list the differences.

    With --apply, it exits with 1 if any difference remains.
    """
    found = client.reconcile(apply=apply, reason=reason)
    remaining = [each for each in found if not each.applied]
    if printer.as_json:
        printer.json({"differences": found})
    elif found:
        rows = [(each.project_id, "yes" if each.applied else "no", each.description) for each in found]
        printer.table([("PROJECT", "CORRECTED", "DIFFERENCE"), *rows])
    if not found:
        printer.message("The database and the orchestrator agree.")
    elif not apply:
        printer.message("Nothing was changed. To correct the database, run: shiponce reconcile --apply")
    return ExitCode.ERROR if apply and remaining else ExitCode.OK
