"""An instance is one release of a server: a build, its variables and a port. All of this blocks."""

import secrets
from pathlib import Path

import structlog
from pydantic import BaseModel, Field, ValidationError

from shiponce.orchestrator.disk import files

RECIPE = "server.json"


class Recipe(BaseModel):
    """How to run an artifact. It has a `start` command or else an image."""

    start: str = ""
    health_path: str = ""


class Instance(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    job_id: str
    project_id: str
    slug: str
    app_folder: str  # Its name alone, so that the data folder can move.
    artifact: str
    recipe: Recipe
    port: int  # No other instance gets it while this record exists, and the record outlives its route.
    sealed_variables: str
    drain_until: float | None = None  # By the wall clock, which a restart does not reset.


class InstanceFiles:
    def __init__(self, servers_folder: Path) -> None:
        self._root = servers_folder / "instances"

    def folder(self, instance: Instance) -> Path:
        return self._root / instance.id

    def load(self) -> list[Instance]:
        found = []
        for name in files.names_in(self._root):
            try:
                found.append(Instance.model_validate_json((self._root / name / "instance.json").read_bytes()))
            except FileNotFoundError:  # Half made, or half deleted.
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
