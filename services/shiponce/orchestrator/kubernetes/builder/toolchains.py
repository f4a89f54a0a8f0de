"""Gives a build its toolchains by the same rules as the local back end, with the builder's image as the host."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from shiponce.orchestrator.detect import Toolchain
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.orchestrator.toolchains.catalog import TOOLS, Tool
from shiponce.orchestrator.toolchains.provider import ToolchainProvider, fetched_ids
from shiponce.orchestrator.toolchains.store import PROGRAMS_FOLDER, ToolchainStore, split_id
from shiponce.orchestrator.toolchains.versions import Version, parse_version

# These are large, and what they build runs without them.
_FOR_BUILDS_ONLY = ("go", "rust", "hugo", "uv", "poetry")


class _ImageToolchains(ToolchainProvider):
    """Uses a toolchain of the builder's image if its version fits, and otherwise fetches one."""

    def _probe_host(self, tool: Tool, earlier_ids: Sequence[str]) -> tuple[Version | None, bool]:
        if not shutil.which(tool.programs[0]):
            return None, False
        path = search_path([self._store.folder / each for each in earlier_ids], os.environ["PATH"])
        environment = {**os.environ, "PATH": path, "COREPACK_ENABLE_NETWORK": "0"}
        # It runs outside the source, so that none of the app's files can change what runs.
        answer = subprocess.run(["/bin/sh", "-c", tool.probe], cwd="/", env=environment, capture_output=True)
        return parse_version(answer.stdout.decode(errors="replace")), answer.returncode == 0


class _StageAsBuild:
    """Adapts a Stage to the `Build` protocol that a ToolchainProvider expects."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self.say = stage, stage.say

    async def run(self, command: Sequence[str], environment: Mapping[str, str], folder: Path) -> int:
        return self._stage.run(command, folder, environment)


def provide(stage: Stage, toolchains: Sequence[Toolchain], cache: Path, limit: int) -> list[Path]:
    """Returns the folders of the toolchains that the image lacks. They are fetched into the app's cache."""
    store = ToolchainStore(cache, sandboxed=False)
    used = fetched_ids(asyncio.run(_ImageToolchains(store, limit).provide(_StageAsBuild(stage), toolchains)))
    # Every build downloads and uploads the whole cache, so conda-forge's index and unused toolchains are left out.
    for unused in (cache / "index", *(store.folder / each for each in store.ids() if each not in used)):
        shutil.rmtree(unused, ignore_errors=True)
    return [store.folder / each for each in used]


def needed_to_run(folders: Sequence[Path], start: str) -> list[Path]:
    """Returns the toolchains that go into a server's image. A build tool such as Go does only if `start` names it."""
    words = set(re.findall(r"[\w.-]+", start))
    names = {folder: split_id(folder.name)[0] for folder in folders}
    return [each for each, name in names.items() if name not in _FOR_BUILDS_ONLY or words & set(TOOLS[name].programs)]


def search_path(folders: Sequence[Path], system_path: str) -> str:
    """Returns a value for PATH in which the toolchains' own programs come before the image's.

    Their dependencies' programs, such as Rust's linker, come last, so they are used only if the image has none.
    """
    first, last = ([str(each / name) for each in folders] for name in (PROGRAMS_FOLDER, "bin"))
    return os.pathsep.join([*first, system_path, *last])
