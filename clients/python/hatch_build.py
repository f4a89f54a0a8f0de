"""Adds the SDK and the generated contract to the distribution, from where they are in the repository."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each folder's path in the repository, and its path in the distribution.
FOLDERS = {"services/shiponce/client": "shiponce/client", "generated/shiponce/v1": "shiponce/v1"}


class AddSourceFolders(BuildHookInterface[Any]):
    """Runs before a wheel or a source archive is built."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            # pip would install a copy, and later edits would have no effect.
            raise ValueError("shiponce-client cannot be editable. Leave out -e, or install the repository's root.")
        project = Path(self.root)
        if (project / "PKG-INFO").exists():
            return  # This is an unpacked source archive, which has the folders already.
        repository = project.parents[1]
        for source, destination in FOLDERS.items():
            build_data["force_include"][str(repository / source)] = destination
