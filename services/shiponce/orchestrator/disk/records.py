"""What is remembered about an app, in one file that is replaced whole.

apps/<hash of the project id>/app.json          the record
                              logs/<job id>     a job's lines
                              artifacts/<id>/   what the build with that job id left
"""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError

Step = Literal["build", "release", "remove"]
_REMEMBERED_DEPLOYMENTS = 10


class Outcome(BaseModel):
    failure_kind: int = 0  # Zero for success.
    message: str = ""
    url: str = ""
    retained: list[str] = []


class Switch(BaseModel):
    """A job has passed the point of no return. This is what it takes to finish it after a crash."""

    request: str  # Base64, without the variables.
    sealed_variables: str


class JobRecord(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    artifact: str = ""
    switch: Switch | None = None
    outcome: Outcome | None = None


class DeploymentRecord(BaseModel):
    stopped: bool = False
    jobs: dict[Step, JobRecord] = {}


class AppRecord(BaseModel):
    format: Literal[1] = 1
    project_id: str
    fence: int = 0
    slug: str = ""  # That it is live under.
    released: list[str] = []  # Artifacts, the most recently live first.
    unreleased: str = ""  # The newest build's artifact, until it is released.
    deployments: dict[str, DeploymentRecord] = {}  # Oldest first.

    def jobs(self) -> list[JobRecord]:
        return [job for deployment in self.deployments.values() for job in deployment.jobs.values()]

    def deployment(self, deployment_id: str) -> DeploymentRecord:
        """Finds or adds one. Old ones are forgotten: by then the fence refuses their callers."""
        if deployment_id not in self.deployments:
            for old in list(self.deployments)[: 1 - _REMEMBERED_DEPLOYMENTS]:
                if all(job.outcome for job in self.deployments[old].jobs.values()):
                    del self.deployments[old]
            self.deployments[deployment_id] = DeploymentRecord()
        return self.deployments[deployment_id]

    def forget_before(self, deployment_id: str) -> None:
        for name, deployment in list(self.deployments.items()):
            if name == deployment_id:
                break
            if all(job.outcome for job in deployment.jobs.values()):
                del self.deployments[name]


class App:
    """A record is changed in memory, with no await between a check and its change, and then saved."""

    def __init__(self, root: Path, record: AppRecord) -> None:
        self.record = record
        # A hash, because project ids differ by case and some file systems do not.
        self.folder = root / hashlib.sha256(record.project_id.encode()).hexdigest()[:32]
        self.logs, self.artifacts = self.folder / "logs", self.folder / "artifacts"
        self.tidying = asyncio.Lock()
        self._saving = asyncio.Lock()
        self._saved = b""

    async def save(self) -> None:
        """Returns once every change made so far is on disk."""
        async with self._saving:
            data = self.record.model_dump_json().encode()
            if data != self._saved:
                await in_thread(self._write, data)

    def _write(self, data: bytes) -> None:
        if not self._saved:
            self.logs.mkdir(parents=True, exist_ok=True)
            files.sync_folder(self.folder.parent)
        files.write_durably(self.folder / "app.json", data)
        self._saved = data


def load_apps(root: Path) -> dict[str, App]:
    apps = {}
    for path in root.glob("*/app.json"):
        try:
            record = AppRecord.model_validate_json(path.read_bytes())
        except ValidationError:
            raise SetupError(
                f"{path} is damaged, or from a newer shiponce. Upgrade, restore the file, or delete its folder and "
                "publish that app again."
            ) from None
        apps[record.project_id] = App(root, record)
    return apps


def unended_jobs(root: Path) -> set[str]:
    """The ids of jobs that may have left processes. A damaged record hides only its own."""
    ids: set[str] = set()
    for path in root.glob("*/app.json"):
        with suppress(ValidationError):
            ids.update(job.id for job in AppRecord.model_validate_json(path.read_bytes()).jobs() if not job.outcome)
    return ids
