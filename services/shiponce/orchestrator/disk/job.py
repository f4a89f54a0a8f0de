"""The object that is passed to a Hosting's methods."""

import asyncio
import math
import tempfile
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from shiponce.orchestrator import operations
from shiponce.orchestrator.disk import processes
from shiponce.orchestrator.disk.fork_server import ForkServer, shared_fork_server
from shiponce.orchestrator.disk.job_workers import JobWorkers, WorkOrder
from shiponce.orchestrator.disk.log import LogWriter
from shiponce.orchestrator.disk.records import App, JobRecord, Request
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.output import Output
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.sources import unpack
from shiponce.sources.store import SourceStore, StoreError
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, Operation, Source


class Job:
    """One build, release or other change to an app: its inputs, its log, and methods to unpack and run programs."""

    def __init__(
        self,
        request: Request,
        record: JobRecord,
        app: App,
        settings: OrchestratorSettings,
        store: SourceStore | None,
        forks: ForkServer | None = None,
        logged_lines: Sequence[str] = (),
    ) -> None:
        variables = [] if isinstance(request, pb.RemoveRequest) else list(request.variables)
        self.request = request
        self.id = record.id
        self.project_id = request.claim.project_id
        self.deployment_id = request.deployment_id
        self.slug = record.preview_name or request.slug
        self.other_apps_slugs: set[str] = set()  # The runner sets these, and `old_slugs` leaves them out.
        self.is_purge = False  # The runner sets this in a removal that also erases the app's data.
        # The app's tenant, by which builds and releases are queued fairly. It is empty if the app has none.
        self.tenant = "" if isinstance(request, pb.RemoveRequest) else request.tenant
        self.labels = dict(request.labels)
        self.source: Source = request.source
        self.operation = Operation.ValueType(record.operation) or request.operation
        self.is_preview = self.operation == OPERATION_PREVIEW  # If so, a release's `slug` is the preview's name.
        self.runs_release_step = operations.runs_release_step(self.operation)
        self.variables = {variable.name: variable.value for variable in variables}  # Never store these in plain text.
        # If it is true, a build must use no cache, and a release must serve no files of earlier releases.
        self.no_cache = not isinstance(request, pb.RemoveRequest) and request.no_cache
        self.artifact = record.artifact  # This is empty unless the job is a build, release or preview.
        self.app_folder = app.folder  # The hosting may keep its own files here. Only a purge deletes them.
        # True if the orchestrator restarted during this job's switch. It is not set when another Publish replica
        # resumes the deployment.
        self.resumed = record.switch is not None
        self.deadline = math.inf  # The Unix time at which the runner cancels `build` or `prepare`.
        # Set when the job is stopped. A thread cannot be cancelled, so work in one should check this instead.
        self.stopping = threading.Event()

        self.output = Output(variables, settings.max_log_bytes)
        self.log = LogWriter(app.logs / record.id)
        order = WorkOrder(request, record, app.record, app.folder.parent, settings)
        # Only the built-in hostings may use this.
        self.workers = JobWorkers(order, forks or shared_fork_server(), self.log)
        self._record, self._app, self._settings, self._store = record, app, settings, store
        self._logged_before_restart = list(logged_lines)

    @property
    def has_started(self) -> bool:
        """Whether the job has had its turn. In `Hosting.release_turn`, it is true only after a restart."""
        return self._record.has_started()

    @property
    def folder(self) -> Path:
        """The folder in which the build leaves this artifact's files."""
        return self._app.artifacts / self.artifact

    @property
    def fence(self) -> int:
        """The app's current fence. It rises during the job if another Publish replica resumes the deployment."""
        return self._app.record.fence

    @property
    def live_artifact(self) -> str:
        """The artifact of the app's last successful release. It is empty if there is none."""
        return next(iter(self._app.record.released), "")

    @property
    def retained_artifacts(self) -> list[str]:
        """The artifacts that a rollback or a promote may still ask for, whether this job succeeds or fails."""
        return list(dict.fromkeys([self.artifact, *self._app.record.releasable_artifacts()]))

    @property
    def previews(self) -> dict[str, str]:
        """The artifact of each of the app's previews, by the preview's name.

        A preview is listed from just before `serve_preview` until `remove_previews` has returned.
        """
        return dict(self._app.record.previews)

    @property
    def domains(self) -> list[str]:
        """The app's custom domains, as they are to be after this job. A preview must not be served at them."""
        return list(self._app.record.domains if self._record.domains is None else self._record.domains)

    @property
    def old_domains(self) -> list[str]:
        """The custom domains that this job takes away."""
        return sorted(set(self._app.record.domains) - set(self.domains))

    @property
    def old_slugs(self) -> set[str]:
        """The slugs other than `slug` under which the app may be live.

        There can be two, because our record and the caller's may disagree after the caller's database was restored.
        """
        if self.is_preview:
            return set()
        callers_slug = self.request.previous_slug if isinstance(self.request, pb.ReleaseRequest) else ""
        return {self._app.record.slug, callers_slug} - {self.slug, "", *self.other_apps_slugs}

    def say(self, text: str) -> None:
        """Adds a message to the deployment's log, with secrets masked.

        A step that is repeated after a restart does not repeat the messages that are in the log already.
        """
        lines = []
        for line in self.output.say(text):
            if line in self._logged_before_restart:
                self._logged_before_restart.remove(line)
            else:
                lines.append(line)
        self.log.append(lines)

    def write(self, data: bytes) -> None:
        """Adds a program's raw output to the deployment's log. It masks in the calling thread, so prefer `run`."""
        self.log.append(self.output.feed(data))

    async def run(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        folder: Path,
        pass_fds: Sequence[int] = (),
        on_start: Callable[[int], None] | None = None,
    ) -> int:
        """Runs a program with only this environment, logs its output, and returns its exit code.

        `on_start` is called with the program's process id.
        """
        return await processes.run(self.id, command, environment, folder, pass_fds, self._copying, on_start)

    def _copying(self, pipe: int) -> AbstractAsyncContextManager[asyncio.Future[None]]:
        # Masking holds Python's global lock, so even in a thread it would delay every other app's calls.
        return self.workers.copying(pipe)

    async def run_detached(self, build: Callable[["Job"], Awaitable[None]]) -> None:
        """Runs `build` in a process of its own, which outlives the orchestrator, and raises its failure if it has one.

        Call it at most once, from `Hosting.build`. If that is called again after a restart, this follows the same
        process, so `build` never runs twice. `build` is pickled, and is called with a copy of this job: use a
        module's function, or a method of an object that can be pickled. A stop or the deadline cancels it there.
        """
        await self.workers.build(build)

    async def unpack(self, into: Path) -> None:
        """Unpacks the source, which must be an archive, into a folder that does not exist yet."""
        limits = unpack.Limits(self._settings.max_unpacked_bytes, self._settings.max_unpacked_entries)
        try:
            with tempfile.TemporaryFile(dir=self.app_folder) as archive:
                store = self._store or SourceStore(self._settings.source_store_url)
                await store.fetch(self.source.archive_digest, archive)
                notes = await in_thread(unpack.unpack, archive, into, limits, self.stopping.is_set)
        except StoreError as error:
            raise PlatformFailed(f"The source could not be read: {error}. Publish again.") from error
        except unpack.BadArchive as error:
            raise BuildFailed(str(error)) from error
        for note in notes:
            self.say(note)
