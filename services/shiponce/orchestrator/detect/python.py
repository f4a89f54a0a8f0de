"""The rules for Python."""

import shlex

from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import InstallCommand, Setup, Toolchain
from shiponce.orchestrator.detect.source import Source

# An uploaded .venv is deleted first, because it contains absolute paths from its author's machine.
_VENV = InstallCommand(
    "rm -rf .venv && python3 -I -m venv .venv",
    missing_if_fails="Python's venv (on Debian, python3-venv)",
    prepares_only=True,
)


def _setup(source: Source) -> Setup | None:
    if not (name := source.find("requirements.txt")):
        return None
    install = InstallCommand(f".venv/bin/pip install -r {shlex.quote(name)}")
    return Setup(toolchains=(Toolchain("python"),), install=(_VENV, install))


ECOSYSTEM = Ecosystem(_setup)
