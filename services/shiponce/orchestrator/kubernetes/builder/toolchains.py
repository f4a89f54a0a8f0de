"""Makes do with the programs in the builder's image, since this back end cannot fetch toolchains."""

import shlex
import shutil
import subprocess

from shiponce.orchestrator.detect import BuildCommand, BuildPlan, Toolchain
from shiponce.orchestrator.failures import PlatformFailed

# Package managers that come from npm are installed here, inside the app, so that its server has them too.
_FOLDER = ".shiponce-tools"
BIN = f"{_FOLDER}/node_modules/.bin"
_PROGRAMS = {"python": "python3", "rust": "cargo"}


def install_commands(plan: BuildPlan) -> list[BuildCommand]:
    """Returns the commands that install the plan's package managers from npm."""
    return [
        BuildCommand(f"npm install --prefix {_FOLDER} --no-audit --no-fund -- {shlex.quote(toolchain.npm_package)}")
        for toolchain in plan.toolchains
        if toolchain.npm_package
    ]


def notes(plan: BuildPlan) -> list[str]:
    """Says where the image's programs may differ from those that the app asks for."""
    found = [f"This platform's builder has no {each.name}, and cannot fetch toolchains." for each in _missing(plan)]
    for each in plan.toolchains:
        if each.version and each.origin and not each.npm_package and (program := _find(each)):
            option = "version" if each.name in ("go", "hugo") else "--version"
            # It runs outside the source, so that none of the app's files can change what runs.
            answer = subprocess.run([program, option], cwd="/", capture_output=True, text=True, errors="replace")
            found.append(
                f"{each.origin} asks for {each.name} {each.version}. This platform's builder cannot fetch toolchains, "
                f"and uses its own: {answer.stdout.strip()}"
            )
    return found


def raise_if_missing(plan: BuildPlan) -> None:
    """Call this when a command was not found. An app may name a toolchain that it never uses, so not before."""
    if names := " and ".join(each.name for each in _missing(plan)):
        raise PlatformFailed(
            f"This app needs {names}. This platform's builder lacks that, and cannot fetch toolchains. Add a "
            "Dockerfile to the app, or ask the platform's operator to add it to the builder and runtime images."
        )


def _missing(plan: BuildPlan) -> list[Toolchain]:
    return [each for each in plan.toolchains if not each.npm_package and not _find(each)]


def _find(toolchain: Toolchain) -> str | None:
    return shutil.which(_PROGRAMS.get(toolchain.name, toolchain.name))
