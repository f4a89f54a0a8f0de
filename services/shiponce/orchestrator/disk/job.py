"""The object that is passed to a Hosting's methods."""

import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from shiponce.orchestrator.disk import processes
from shiponce.orchestrator.disk.log import LogWriter
from shiponce.orchestrator.disk.records import App, JobRecord
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.output import Output
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.sources import unpack
from shiponce.sources.store import SourceStore, StoreError
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import Source

Request = pb.BuildRequest | pb.ReleaseRequest | pb.RemoveRequest


class Job:
    """One build, release or removal: its inputs, its log, and methods to unpack its source and run programs."""

    def __init__(
        self, request: Request, record: JobRecord, app: App, settings: OrchestratorSettings, store: SourceStore
    ) -> None:
        variables = [] if isinstance(request, pb.RemoveRequest) else list(request.variables)
        self.request = request
        self.id = record.id
        self.project_id = request.claim.project_id
        self.deployment_id = request.deployment_id
        self.slug = request.slug
        self.labels = dict(request.labels)
        self.source = Source() if isinstance(request, pb.RemoveRequest) else request.source
        self.variables = {variable.name: variable.value for variable in variables}  # Never store these in plain text.
        self.artifact = record.artifact  # This is empty in a removal.
        self.app_folder = app.folder  # The hosting may keep its own files here. Removing the app does not delete it.
        # True if the orchestrator restarted during this job's switch. It is not set when another Publish replica
        # resumes the deployment.
        self.resumed = record.switch is not None
        # Set when the job is stopped. A thread cannot be cancelled, so work in one should check this instead.
        self.stopping = threading.Event()

        self.output = Output(variables, settings.max_log_bytes)
        self.log = LogWriter(app.logs / record.id)
        self._app, self._settings, self._store = app, settings, store

    @property
    def folder(self) -> Path:
        """The folder in which the build leaves this artifact's files."""
        return self._app.artifacts / self.artifact

    @property
    def fence(self) -> int:
        """The app's current fence. It rises during the job if another Publish replica resumes the deployment."""
        return self._app.record.fence

    @property
    def retained_artifacts(self) -> list[str]:
        """The artifacts that a rollback may still ask for, whether this job succeeds or fails."""
        return list(dict.fromkeys([self.artifact, *self._app.record.released]))

    @property
    def old_slugs(self) -> set[str]:
        """The slugs other than `slug` under which the app may be live.

        There can be two, because our record and the caller's may disagree after the caller's database was restored.
        """
        callers_slug = self.request.previous_slug if isinstance(self.request, pb.ReleaseRequest) else ""
        return {self._app.record.slug, callers_slug} - {self.slug, ""}

    def say(self, text: str) -> None:
        """Adds a message to the deployment's log, with secrets masked."""
        self.log.append(self.output.say(text))

    def write(self, data: bytes) -> None:
        """Adds a program's raw output to the deployment's log."""
        self.log.append(self.output.feed(data))

    async def run(
        self, command: Sequence[str | Path], environment: Mapping[str, str], folder: Path, pass_fds: Sequence[int] = ()
    ) -> int:
        """Runs a program with only this environment, logs its output, and returns its exit code."""
        try:
            return await processes.run(self.id, command, environment, folder, pass_fds, self.write)
        finally:
            self.log.append(self.output.flush())

    async def unpack(self, into: Path) -> None:
        """Unpacks the source, which must be an archive, into a folder that does not exist yet."""
        limits = unpack.Limits(self._settings.max_unpacked_bytes, self._settings.max_unpacked_entries)
        try:
            with tempfile.TemporaryFile(dir=self.app_folder) as archive:
                await self._store.fetch(self.source.archive_digest, archive)
                notes = await in_thread(unpack.unpack, archive, into, limits, self.stopping.is_set)
        except StoreError as error:
            raise PlatformFailed(f"The source could not be read: {error}. Publish again.") from error
        except unpack.BadArchive as error:
            raise BuildFailed(str(error)) from error
        for note in notes:
            self.say(note)
