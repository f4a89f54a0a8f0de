"""The stored state of each app. It is one JSON file, which is replaced atomically on every change.

apps/<hash of the project id>/app.json          the AppRecord
                              logs/<job id>     a job's log
                              artifacts/<id>/   the output of the build with that job id
                              workers/          a folder for each worker process, as `worker.py` describes
apps/reserve                                    records that a full disk kept from their own files, as in `reserve.py`

The field names of these models are the file format, so they must not be renamed.
"""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from shiponce import disk_space
from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.reserve import Reserve
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError
from shiponce.v1 import orchestrator_pb2 as pb

Request = pb.BuildRequest | pb.ReleaseRequest | pb.RemoveRequest
Step = Literal[
    "build", "release", "preview", "remove", "suspend", "purge", "remove_previews", "set_domains", "import_data"
]
RECORD_FILE = "app.json"
_REMEMBERED_DEPLOYMENTS = 10


class JobResult(BaseModel):
    """How a job ended."""

    failure_kind: int = 0  # A FailureKind, or zero for success.
    message: str = ""
    release_lost: bool = False  # A release failed because its artifact is gone for good.
    release_step_cut_off: bool = False  # The app's release step began, and did not end.
    url: str = ""
    retained: list[str] = []  # After a release, the artifacts that can still be released.
    output_was_lost: bool = False  # Part of the log could not be written.


class SealedRequest(BaseModel):
    """A job's request as it is stored until the job ends, so that the job can go on after a restart."""

    request: str  # The serialised request in base64, without its variables.
    sealed_variables: str  # The request's variables, encrypted.


class JobRecord(BaseModel):
    """The stored state of one step of a deployment. The job is unfinished until it has an outcome."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    artifact: str = ""
    # The next three fields repeat parts of the request, which a job that fails after a restart no longer has.
    operation: int = 0  # An Operation. The released version stored none.
    preview_name: str = ""  # In a job that serves a preview.
    domains: list[str] | None = None  # The app's domains after this job, if it is one that changes them.
    request: SealedRequest | None = None  # The released version stored none, so its unfinished jobs cannot go on.
    # The request moves here when the job begins to move traffic, and can no longer be stopped.
    switch: SealedRequest | None = None
    queued_at: float = 0  # Times are Unix times, so that they stay valid across a restart.
    started_at: float = 0  # This is zero until the job gets its turn. Its deadline counts from here.
    started_in: str = ""  # The `apps` folder in which it started. A copy of that folder does not own its processes.
    # How much of a build's log was written while it waited for a slot. Its own output always comes after that.
    waiting_log_bytes: int = 0
    stopped: bool = False  # It was told to stop, and its processes may not have ended yet.
    outcome: JobResult | None = None

    def has_started(self) -> bool:
        return bool(self.started_at or self.switch)


class DeploymentRecord(BaseModel):
    """The jobs of one deployment. Once it is `stopped`, no further job of it may start."""

    stopped: bool = False
    jobs: dict[Step, JobRecord] = {}


class LastRelease(BaseModel):
    """An app's last successful release. It is stored separately, because only recent deployments are kept."""

    deployment_id: str = ""
    url: str = ""
    labels: dict[str, str] = {}


class AppRecord(BaseModel):
    """Everything that is stored about one app."""

    format: Literal[1] = 1
    project_id: str
    fence: int = 0
    slug: str = ""  # The slug under which the app is live or suspended, or empty.
    suspended: bool = False
    last_release: LastRelease | None = None  # This is None if there has been none since the last removal.
    released: list[str] = []  # The artifacts that have been live, the most recent first.
    unreleased: str = ""  # The newest build's artifact, until it is released.
    # The same for a preview's build. It is kept apart, so that neither kind of build can be served as the other.
    unserved_preview: str = ""
    previews: dict[str, str] = {}  # The artifact of each preview that may be online, by the preview's name.
    domains: list[str] = []
    deployments: dict[str, DeploymentRecord] = {}  # By deployment id, the oldest first.

    @model_validator(mode="after")
    def _find_last_release(self) -> Self:
        """Fills in `last_release` for a record from an earlier version of shiponce, which did not store it.

        The id and URL come from the release's deployment, and stay empty if that is no longer in the record.
        """
        if self.released and not self.last_release:
            self.last_release = LastRelease()
            for deployment_id, deployment in self.deployments.items():
                if (job := deployment.jobs.get("release")) and job.outcome and not job.outcome.failure_kind:
                    self.last_release = LastRelease(deployment_id=deployment_id, url=job.outcome.url)
        return self

    def releasable_artifacts(self) -> list[str]:
        """The artifacts that a rollback or a promote may ask for."""
        return list(dict.fromkeys([*self.released, *self.previews.values()]))

    def jobs(self) -> list[JobRecord]:
        return [job for deployment in self.deployments.values() for job in deployment.jobs.values()]

    def deployment(self, deployment_id: str) -> DeploymentRecord:
        """Returns a deployment's record, adding it if it is new.

        Adding one drops the oldest finished deployments. That is safe, because their callers' fences are stale by now.
        """
        if deployment_id not in self.deployments:
            for old in list(self.deployments)[: 1 - _REMEMBERED_DEPLOYMENTS]:
                if all(job.outcome for job in self.deployments[old].jobs.values()):
                    del self.deployments[old]
            self.deployments[deployment_id] = DeploymentRecord()
        return self.deployments[deployment_id]

    def mark_removed(self, deployment_id: str) -> None:
        """Records that this deployment has removed the app, and drops the finished deployments that are older.

        That lets their logs be deleted now. A removed app may never have the later deployments that would drop them.
        """
        self.slug, self.released, self.unreleased = "", [], ""
        self.suspended, self.last_release = False, None
        self.unserved_preview, self.domains = "", []
        for name, deployment in list(self.deployments.items()):
            if name == deployment_id:
                break
            if all(job.outcome for job in deployment.jobs.values()):
                del self.deployments[name]


class App:
    """An app's record in memory, and the folder in which it is saved.

    Callers check and change the record with no `await` in between, so they need no lock. They then call `save`.
    """

    def __init__(self, root: Path, record: AppRecord, reserve: Reserve | None = None) -> None:
        self.record = record
        self.folder = app_folder(root, record.project_id)
        self.logs, self.artifacts = self.folder / "logs", self.folder / "artifacts"
        self.cleanup_lock = asyncio.Lock()
        self._saving = asyncio.Lock()
        self._saved = b""
        self._reserve = reserve

    @property
    def is_in_reserve(self) -> bool:
        """Whether the newest saved record is in the reserve. The next `save` tries to move it to its own file."""
        return self._reserve is not None and self.folder.name in self._reserve.records

    async def save(self) -> None:
        """Returns once every change made so far is on disk."""
        async with self._saving:
            data = self.record.model_dump_json().encode()
            if data != self._saved or self.is_in_reserve:
                await in_thread(self._write, data)

    async def erase_old_records(self) -> None:
        """Saves the record, and overwrites the earlier versions of it that a full disk has left in the reserve."""
        await self.save()
        if self._reserve:
            await in_thread(self._reserve.erase_old_copies)

    def _write(self, data: bytes) -> None:
        try:
            if not self._saved or self.is_in_reserve:
                self.logs.mkdir(parents=True, exist_ok=True)
                files.sync_folder(self.folder.parent)
            files.write_durably(self.folder / RECORD_FILE, data)
        except OSError as error:
            if not (self._reserve and disk_space.is_full_error(error)):
                raise
            self._reserve.put(self.folder.name, data.decode())
        else:
            if self._reserve:
                self._reserve.discard(self.folder.name)
        self._saved = data


def app_folder(root: Path, project_id: str) -> Path:
    # The name is a hash, because two project ids may differ only by case, which some file systems ignore.
    return root / hashlib.sha256(project_id.encode()).hexdigest()[:32]


def app_folders(root: Path, reserve: Reserve) -> list[Path]:
    """Returns every path that may be an app's folder. An app that began on a full disk has none on the disk yet."""
    return [root / name for name in {*files.names_in(root), *reserve.records}]


def load_app(folder: Path, reserve: Reserve) -> App | None:
    """Reads the record in an app's folder, or returns None if there is none. This function blocks."""
    path = folder / RECORD_FILE
    try:
        stored = reserve.records.get(folder.name) or path.read_bytes()
        return App(folder.parent, AppRecord.model_validate_json(stored), reserve)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError:
        raise SetupError(
            f"{path} is damaged, or from a newer shiponce. Upgrade, restore the file, or delete its folder and "
            "publish that app again."
        ) from None


def unfinished_jobs(root: Path) -> list[JobRecord]:
    """Returns the jobs that have no outcome, and so may have left processes. It skips unreadable records."""
    jobs: list[JobRecord] = []
    reserve = Reserve(root)
    for folder in app_folders(root, reserve):
        with suppress(SetupError, OSError):
            if app := load_app(folder, reserve):
                jobs += [job for job in app.record.jobs() if not job.outcome]
    return jobs


def unfinished_job_ids(root: Path) -> set[str]:
    return {job.id for job in unfinished_jobs(root)}
