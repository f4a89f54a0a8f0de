"""`make chaos`: runs the product under faults, and checks every guarantee. Exits with 1 on a violation."""

import os

# Before grpc is imported: with its fork handlers on, some child processes crash as they start.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
for name in [name for name in os.environ if name.upper().startswith("SHIPONCE_")]:
    del os.environ[name]

import contextlib  # noqa: E402
import pickle  # noqa: E402
import shutil  # noqa: E402
import signal  # noqa: E402
import sys  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402
from pathlib import Path  # noqa: E402

import click  # noqa: E402
import uvloop  # noqa: E402

from tests.chaos.checkers import check  # noqa: E402
from tests.chaos.run import run, summary  # noqa: E402

SHOWN = 20


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the faults and the callers' choices, but not their timing.")
@click.option("--deployments", default=10_000, type=click.IntRange(1), help="At least this many.")
@click.option("--faults", default=300, type=click.IntRange(0))
@click.option("--apps", default=18, type=click.IntRange(1))
@click.option("--replicas", default=2, type=click.IntRange(2))
@click.option("--keep", is_flag=True, help="Keep the logs, database and history, even with no violation.")
def main(seed, deployments, faults, apps, replicas, keep):
    # Either signal ends the run and all that it started, also in a background job, which is born ignoring SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    folder, began = Path(tempfile.mkdtemp(prefix="shiponce-chaos-")), time.monotonic()
    click.echo(f"Seed {seed}, in {folder}", err=True)
    with contextlib.redirect_stdout(None):  # the stack prints the ends of its logs, which are in the folder
        history = uvloop.run(
            run(folder, seed, deployments, faults, apps, replicas, lambda text: click.echo(text, err=True))
        )
    (folder / "history.pickle").write_bytes(pickle.dumps(history))
    click.echo("\n".join([f"Seconds: {time.monotonic() - began:.0f}", *summary(history)]))

    found = check(history)
    click.echo(f"Violations: {sum(map(len, found.values())):,}")
    for guarantee, violations in found.items():
        click.echo("\n      ".join([f"  {guarantee}: {len(violations):,}", *violations[:SHOWN]]))
    if found or keep:
        click.echo(f"The logs, the database and history.pickle are in {folder}")
    else:
        shutil.rmtree(folder)
    sys.exit(bool(found))


main()
