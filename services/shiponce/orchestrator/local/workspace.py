"""The files on which a server and its release step work: a build's folder, and a data folder.

A release works in its build's own folder. A preview works in a copy, previews/<name>/build in the app's folder, so that
nothing which it writes is in the release that is promoted from the same build. Its scratch data is beside that.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.local import copying, podman
from shiponce.orchestrator.local.builder import folder_of
from shiponce.orchestrator.local.data import link
from shiponce.orchestrator.local.data.folder import SEED, DataFolder
from shiponce.orchestrator.local.instances import ServerRecipe
from shiponce.orchestrator.local.launch import Launch
from shiponce.orchestrator.local.sandbox import Sandbox


def preview_folder(app_folder: Path, name: str) -> Path:
    return app_folder / "previews" / name


@dataclass(frozen=True)
class Workspace:
    """The folders of one release or preview. Its methods block."""

    recipe: ServerRecipe
    build: Path  # For a process, it holds `app` and `home`.
    data: DataFolder  # It is used only if the recipe has `data`.

    @classmethod
    def of(cls, app_folder: Path, artifact: str, recipe: ServerRecipe, preview_name: str = "") -> "Workspace":
        if not preview_name:
            return cls(recipe, folder_of(app_folder, artifact), DataFolder.inside(app_folder))
        own = preview_folder(app_folder, preview_name)
        # A container cannot write to its image, so its preview needs no copy.
        build = folder_of(app_folder, artifact) if recipe.is_container else own / "build"
        return cls(recipe, build, DataFolder.inside(own))

    @classmethod
    def of_job(cls, job: Job, recipe: ServerRecipe) -> "Workspace":
        return cls.of(job.app_folder, job.artifact, recipe, job.slug if job.is_preview else "")

    def create(self, job: Job) -> list[str]:
        """Makes whichever of the folders are missing, and returns lines for the log. It is safe to repeat."""
        if job.is_preview and not self.recipe.is_container and not self.build.exists():
            self.build.parent.mkdir(parents=True, exist_ok=True)
            new = self.build.with_name(f"new-{secrets.token_hex(8)}")
            copying.copy_folder(folder_of(job.app_folder, job.artifact), new, job.stopping)
            new.rename(self.build)
        if self.recipe.data:
            return [self._create_data(job)]
        if not job.is_preview and self.data.current.exists():
            return ["This release has no `data` in its shiponce.toml, so it does not see the app's data. That is kept."]
        return []

    def _create_data(self, job: Job) -> str:
        path, seed = self.recipe.container_data_path or self.recipe.data, job.folder / SEED
        has_seed = bool(files.names_in(seed))
        if self.data.current.exists():
            unused = " The source's files there are not used, as they only seed a new folder." if has_seed else ""
            line = f"The data folder is at {path}.{unused}"
        else:
            self.data.create(seed, job.stopping)
            what = "a scratch data folder for this preview" if job.is_preview else "the data folder"
            line = f"Created {what}, at {path}" + (", with the source's files there." if has_seed else ".")
        self.data.give_to(self.recipe.data_owner, is_container=self.recipe.is_container)
        return line

    def launch(self, sandbox: Sandbox, script: str, variables: Mapping[str, str]) -> tuple[Launch, list[str]]:
        """Returns how to run one of a process app's commands, and notes for the log."""
        app, data, notes = self.build / "app", None, []
        if self.recipe.data:
            data = self.data.current
            notes = link.ensure(app, self.recipe.data, sandbox.data_for_apps(data))
        environment = {"NODE_ENV": "production", **variables}
        return sandbox.launch(script, app, self.build / "home", environment, self.recipe.toolchains, data), notes

    def with_data(self, container: podman.Container) -> podman.Container:
        if not self.recipe.data:
            return container
        volume = f"--volume={self.data.current}:{self.recipe.container_data_path}:nodev,nosuid"
        return replace(container, options=[*container.options, volume])
