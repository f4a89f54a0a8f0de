"""The folder of fetched toolchains, which all apps share. Only `fetch` writes to it. This does blocking I/O."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from shiponce import programs
from shiponce.orchestrator.toolchains.versions import Range, Version, format_version, parse_version

# In the sandbox, a toolchain is always in this folder. Its own files and every virtual environment contain its path,
# so a path that never changes lets the cache folder and the data folder be moved.
SANDBOX_FOLDER = Path("/toolchains")
# This folder in a toolchain has a launcher for each of its main programs. Its bin/ also has its dependencies' programs.
PROGRAMS_FOLDER = "programs"


@dataclass(frozen=True)
class ToolchainStore:
    """Holds a folder for each fetched toolchain. The folder's name, such as node-24.11.1, is the toolchain's id."""

    cache_dir: Path
    sandboxed: bool

    @property
    def folder(self) -> Path:
        # A copy that was installed for the sandbox's path does not work outside it.
        return self.cache_dir / ("toolchains" if self.sandboxed else "toolchains-unsandboxed")

    def path_for_apps(self, toolchain_id: str) -> Path:
        return (SANDBOX_FOLDER if self.sandboxed else self.folder) / toolchain_id

    def has(self, toolchain_id: str) -> bool:
        return programs.is_complete(self.folder / toolchain_id)

    def ids(self) -> list[str]:
        return [path.name for path in self.folder.glob("*-*") if self.has(path.name)]

    def chosen(self, name: str, wanted: Range) -> str:
        """Returns the id of the toolchain that was fetched for this range, or an empty string if there is none."""
        link = self.choice_link(name, wanted)
        return link.readlink().name if programs.is_complete(link) else ""

    def choice_link(self, name: str, wanted: Range) -> Path:
        """Returns the link to the toolchain chosen for a range. It lets later builds skip asking conda-forge."""
        return self.folder / "choices" / f"{name}-{hashlib.sha256(repr(wanted).encode()).hexdigest()[:16]}"

    def fetch_command(self, name: str, versions: str, limit: int) -> list[str]:
        """Returns the command that fetches a version in this range. It needs `fetch_environment()`."""
        mode = "sandboxed" if self.sandboxed else "unsandboxed"
        module = "shiponce.orchestrator.toolchains.fetch"
        return [sys.executable, "-P", "-m", module, str(self.cache_dir), mode, str(limit), name, versions]


def fetch_environment() -> dict[str, str]:
    """Returns the orchestrator's environment, which has its proxy and certificates, without its own secrets."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SHIPONCE_")}
    return {**kept, "PYTHONPATH": os.pathsep.join(sys.path)}


def make_id(name: str, version: Version) -> str:
    return f"{name}-{format_version(version)}"


def split_id(toolchain_id: str) -> tuple[str, Version]:
    name, _, number = toolchain_id.partition("-")
    version = parse_version(number)
    if not version or not re.fullmatch(r"[a-z]+-[0-9.]+", toolchain_id):
        raise ValueError(f"{toolchain_id!r} is not the id of a toolchain")
    return name, version
