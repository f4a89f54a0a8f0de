"""`shiponce doctor`: runs the set-up checks and prints their findings."""

import asyncio
import sys

import click

from shiponce import logs
from shiponce.client import safe_text
from shiponce.dev.checks import Verdict, check_all

_COLOURS = {Verdict.OK: "green", Verdict.SKIPPED: None, Verdict.WARNING: "yellow", Verdict.PROBLEM: "red"}


@click.command("doctor")
def command() -> None:
    """Check a set-up, and say what to fix.

    Checks whatever the SHIPONCE_* variables name, or the running `shiponce dev`. Run it with a service's own
    environment. It publishes nothing, and exits with 1 if it finds a problem.
    """
    logs.configure()  # Warnings go to stderr, apart from the findings.
    findings = asyncio.run(check_all())
    for subject, verdict, message in findings:
        text = "\n".join(map(safe_text, message.splitlines())).replace("\n", "\n" + " " * 23)
        click.echo(f"{click.style(verdict.ljust(8), fg=_COLOURS[verdict])} {subject:13} {text}")
    sys.exit(any(finding.verdict == Verdict.PROBLEM for finding in findings))
