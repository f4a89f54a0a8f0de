"""`make chaos`: runs the product under faults, and checks every guarantee. Exits with 1 on a violation."""

import os

# Before grpc is imported: with its fork handlers on, some child processes crash as they start.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
for name in [name for name in os.environ if name.upper().startswith("SHIPONCE_")]:
    del os.environ[name]

import contextlib  # noqa: E402
import math  # noqa: E402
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
from tests.chaos.run import Length, run, summary  # noqa: E402
from tests.support.small_disk import CannotMount, small_disk  # noqa: E402

SHOWN = 20
# The share of the work and the faults that each back end gets when both run.
SHARES = {"local": 0.7, "command": 0.3}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the faults and the callers' choices, but not their timing.")
@click.option("--backend", default="both", type=click.Choice([*SHARES, "both"]), help="Both run one after the other.")
@click.option("--minutes", default=11.0, type=click.FloatRange(0, min_open=True), help="How long callers work, in all.")
@click.option("--deployments", type=click.IntRange(1), help="Work until there are this many, in place of --minutes.")
@click.option("--faults", default=300, type=click.IntRange(0), help="In all.")
@click.option("--apps", default=18, type=click.IntRange(1))
@click.option("--replicas", default=2, type=click.IntRange(2))
@click.option("--keep", is_flag=True, help="Keep the logs, database and history, even with no violation.")
def main(seed, backend, minutes, deployments, faults, apps, replicas, keep):
    # Either signal ends the run and all that it started, also in a background job, which is born ignoring SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    violations = 0
    for name, share in (SHARES if backend == "both" else {backend: 1}).items():
        folder, began = Path(tempfile.mkdtemp(prefix="shiponce-chaos-")), time.monotonic()
        say(f"The {name} back end, with seed {seed}, in {folder}")
        # The stack prints the ends of its logs, which are in the folder.
        with disk_to_fill(folder / "disk") as disk, contextlib.redirect_stdout(None):
            length = Length(deployments and math.ceil(deployments * share), minutes * 60 * share)
            history = uvloop.run(run(folder, disk, name, seed, length, round(faults * share), apps, replicas, say))
        (folder / "history.pickle").write_bytes(pickle.dumps(history))
        click.echo("\n".join([f"Back end: {name}", f"Seconds: {time.monotonic() - began:.0f}", *summary(history)]))
        violations += (found := report_violations(history))
        if found or keep:
            click.echo(f"The logs, the database and history.pickle are in {folder}")
        else:
            shutil.rmtree(folder)
    sys.exit(bool(violations))


def say(text):
    click.echo(text, err=True)


@contextlib.contextmanager
def disk_to_fill(folder):
    with contextlib.ExitStack() as on_exit:
        try:
            disk = on_exit.enter_context(small_disk(folder, megabytes=256, inodes=20_000))
        except CannotMount as error:
            disk = None
            click.echo(f"This run leaves out the full disk. {error}")
        yield disk


def report_violations(history):
    found = check(history)
    click.echo(f"Violations: {(count := sum(map(len, found.values()))):,}")
    for guarantee, violations in found.items():
        click.echo("\n      ".join([f"  {guarantee}: {len(violations):,}", *violations[:SHOWN]]))
    return count


main()
