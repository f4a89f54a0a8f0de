"""Stores the records of instances. An instance is one release of a server: a build, its variables and a port.

The field names of these models are the file format, so they must not be renamed.
"""

import secrets
from pathlib import Path

import structlog
from pydantic import BaseModel, Field, ValidationError

from shiponce.orchestrator.disk import files

RECIPE_FILE = "server.json"


class ServerRecipe(BaseModel):
    """How to run an artifact's server."""

    start: str = ""  # The start command. It is empty if the artifact is a container image.
    health_path: str = ""
    port: int = 0  # The `port` of shiponce.toml, or 0 if it has none.
    exposed_ports: list[int] = []  # The TCP ports of the image's EXPOSE instructions.
    has_limits: bool = False  # This is false for an artifact that was built before apps had limits.
    toolchains: list[str] = []  # The ids of the fetched toolchains that the build used, such as node-24.11.1.
    release: str = ""  # The command of the release step, if there is one.
    data: str = ""  # The `data` of shiponce.toml, if it has one.
    is_preview_image: bool = False  # The image is in the store of the app's previews, even after a promote.
    container_data_path: str = ""  # Where a container gets that folder.
    data_owner: tuple[int, int] | None = None  # The ids of a container's user and group, unless its user is root.

    @property
    def is_container(self) -> bool:
        return not self.start


class Instance(BaseModel):
    """The stored record of one release of a server, from before it starts until after it has stopped."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    job_id: str
    project_id: str
    slug: str
    app_folder: str  # This is the folder's name and not its path, so that the data folder can be moved.
    artifact: str
    recipe: ServerRecipe
    # No other instance gets this port while this record exists, and the record is deleted only after its route.
    port: int
    # The ports of the host's loopback that are open to this instance. No other instance may be given one of them.
    host_ports: list[int] = []
    sealed_variables: str
    drain_until: float | None = None  # This is a Unix time, so that it stays valid across a restart.
    is_preview: bool = False  # If so, `slug` is the preview's name.

    @property
    def origin(self) -> str:
        """The URL at which the orchestrator reaches the server without the gateway."""
        return f"http://127.0.0.1:{self.port}"

    @property
    def health_url(self) -> str:
        return self.origin + (self.recipe.health_path or "/")

    @property
    def restart_key(self) -> str:
        """After a reboot, the instances with one key start together. A preview takes a turn apart from its app."""
        return f"{self.project_id}/{self.slug}" if self.is_preview else self.project_id


class InstanceFiles:
    """Reads and writes the instances' folders. All of its methods block."""

    def __init__(self, servers_folder: Path) -> None:
        self._root = servers_folder / "instances"

    def folder(self, instance: Instance) -> Path:
        return self._root / instance.id

    def load(self) -> list[Instance]:
        found = []
        for name in files.names_in(self._root):
            try:
                found.append(Instance.model_validate_json((self._root / name / "instance.json").read_bytes()))
            except FileNotFoundError:  # A crash interrupted the creation or deletion of this folder.
                files.delete(self._root / name)
            except ValidationError:
                structlog.get_logger().error("a server's record is damaged; publish it again", instance=name)
        return found

    def save(self, instance: Instance) -> None:
        self.folder(instance).mkdir(parents=True, exist_ok=True)
        files.write_durably(self.folder(instance) / "instance.json", instance.model_dump_json().encode())
        files.sync_folder(self._root)

    def delete(self, instance: Instance) -> None:
        files.delete(self.folder(instance))
