"""Checks each call's fence, starts each job exactly once, and streams a job's log to any number of callers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import filelock
import grpc
import structlog

from shiponce.background import BackgroundTasks
from shiponce.orchestrator import messages
from shiponce.orchestrator.app_domains import own_domains
from shiponce.orchestrator.app_health import app_health_of
from shiponce.orchestrator.backend import stale_fence
from shiponce.orchestrator.disk import listing, log, new_jobs, recovery, retention, sealing
from shiponce.orchestrator.disk.domains import DomainOwners
from shiponce.orchestrator.disk.fork_server import shared_fork_server
from shiponce.orchestrator.disk.full_disk import LOST_OUTPUT
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job
from shiponce.orchestrator.disk.records import (
    App,
    AppRecord,
    JobRecord,
    JobResult,
    Request,
    Step,
    app_folder,
    app_folders,
    load_app,
)
from shiponce.orchestrator.disk.reserve import Reserve
from shiponce.orchestrator.disk.runner import Runner
from shiponce.orchestrator.disk.slugs import SlugOwners
from shiponce.orchestrator.disk.space_monitor import SpaceMonitor
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.tasks import RetriedTasks, failing_tasks_of
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.turns import Turns
from shiponce.problems import SetupError
from shiponce.rpc.errors import Refusal
from shiponce.sources.store import SourceStore
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.data_pb2 import ExportDataRequest, GetDataResponse
from shiponce.v1.deployment_pb2 import AppHealth, Failure, FailureKind, LogLine
from shiponce.v1.domains_pb2 import Domain

Response = TypeVar("Response", pb.BuildResponse, pb.ReleaseResponse, pb.RemoveResponse)
_CLOSING_SECONDS = 15  # How long a shutdown waits for the jobs that are moving traffic.
_CLEANUP_CLOSING_SECONDS = 5  # How long it then waits for the deletion of old artifacts.


@asynccontextmanager
async def open_disk_backend(
    settings: OrchestratorSettings, open_hosting: AbstractAsyncContextManager[Hosting]
) -> AsyncIterator["DiskBackend"]:
    """Locks the data folder, enters `open_hosting`, and recovers the jobs that the last orchestrator left unfinished.

    For a Hosting that needs no setup or cleanup, pass `nullcontext(hosting)`.
    """
    lock = filelock.FileLock(settings.data_dir / "apps" / "lock", blocking=False)
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.data_dir / "apps").mkdir(mode=0o700, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        advice = "Stop it, or give this one its own SHIPONCE_DATA_DIR."
        raise SetupError(f"Another orchestrator is using {settings.data_dir}. {advice}") from None
    except OSError as error:
        raise SetupError(f"Cannot use the data folder: {error}. Set SHIPONCE_DATA_DIR to a writable one.") from error
    try:
        async with open_hosting as hosting:
            background = BackgroundTasks()
            backend = DiskBackend(settings, hosting, background)
            try:
                async with background:
                    await backend.recover_from_restart()
                    yield backend
            finally:
                await backend.close()
    finally:
        lock.release()


class DiskBackend:
    """The `Backend` that runs a `Hosting`'s jobs. Create it with `open_disk_backend`."""

    def __init__(self, settings: OrchestratorSettings, hosting: Hosting, background: BackgroundTasks) -> None:
        self._settings, self._hosting = settings, hosting
        self._root = settings.data_dir.resolve() / "apps"
        self._store = SourceStore(settings.source_store_url)
        self._build_turns = Turns(settings.max_builds, max_extra=settings.max_idle_builds)
        build_modules = [type(hosting).__module__] if hosting.survives_restarts else []
        self._forks = shared_fork_server(*build_modules)
        self._apps: dict[str, App] = {}
        self._reserve = Reserve(self._root)
        self._slugs = SlugOwners(self._apps)
        self._domains = DomainOwners(self._apps)
        self._runners: dict[str, Runner] = {}  # The runners of unfinished jobs, by job id.
        self._unloaded: set[Path] = set()  # The folders of the apps whose records could not be loaded.
        self._load_tasks = RetriedTasks("load an app")
        self._job_tasks = RetriedTasks("job")
        self._cleanup_tasks = RetriedTasks("delete old artifacts")
        self._background = background

    async def build(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]:
        app, job = await self._attach("build", request)
        return self._follow(app, job, request, pb.BuildResponse, lambda _: pb.BuildResponse(artifact=job.artifact))

    async def release(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]:
        return await self._serve("release", request)

    async def build_preview(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]:
        return await self.build(request)  # The request's operation says that it is a preview.

    async def serve_preview(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]:
        return await self._serve("preview", request)

    async def _serve(self, step: Step, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]:
        def success(outcome: JobResult) -> pb.ReleaseResponse:
            return pb.ReleaseResponse(url=outcome.url, retained_artifacts=outcome.retained)

        app, job = await self._attach(step, request)
        return self._follow(app, job, request, pb.ReleaseResponse, success)

    async def remove(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._change("remove", request)

    async def suspend(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._change("suspend", request)

    async def purge(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._change("purge", request)

    async def remove_previews(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._change("remove_previews", request)

    async def set_domains(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._change("set_domains", request)

    async def import_data(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._change("import_data", request)

    async def _change(self, step: Step, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        app, job = await self._attach(step, request)
        return self._follow(app, job, request, pb.RemoveResponse, lambda _: pb.RemoveResponse(removed=True))

    async def stop(self, request: pb.StopRequest) -> None:
        app, stopping = self._admit(request.claim, request.deployment_id)
        deployment = app.record.deployment(request.deployment_id)
        deployment.stopped = True
        for runner in self._runners_of(app):
            if runner.job.deployment_id == request.deployment_id:
                runner.stop()
                stopping.append(runner)
        await app.save()
        for runner in stopping:
            await runner.ended.wait()
        if (build := deployment.jobs.get("build")) and build.artifact == app.record.unserved_preview:
            app.record.unserved_preview = ""  # The preview was built, and now it can never be served.
            await app.save()
            self._clean_up(app)

    async def get_output(self, request: pb.GetOutputRequest) -> list[str] | None:
        return await self._hosting.output(request.project_id, request.max_lines)

    async def app_health(self, project_id: str, slug: str) -> AppHealth | None:
        if (app := self._apps.get(project_id)) and app.record.suspended:
            return None  # The hosting would report the release as missing, and advise publishing it again.
        return await app_health_of(self._hosting, project_id, slug)

    async def describe_domains(self, project_id: str) -> list[Domain]:
        self._require_loaded(project_id)
        app = self._apps.get(project_id)
        hosts = list(app.record.domains) if app else []
        return await self._hosting.describe_domains(project_id, hosts) if hosts else []

    async def get_data(self, project_id: str) -> GetDataResponse:
        return await self._hosting.describe_data(project_id)

    def export_data(self, request: ExportDataRequest) -> AsyncGenerator[bytes, None]:
        return self._hosting.export_data(request.project_id, request.deleted)

    def capabilities(self) -> pb.GetCapabilitiesResponse:
        return pb.GetCapabilitiesResponse(
            can_suspend=self._hosting.can_suspend,
            can_purge=True,
            can_list_served_apps=True,
            can_preview=self._hosting.can_preview,
            can_serve_domains=self._hosting.can_serve_domains,
            can_keep_data=self._hosting.can_keep_data,
            runs_release_step=self._hosting.runs_release_step,
            own_domains=own_domains(self._settings),
        )

    async def list_served_apps(self, after_project_id: str) -> list[pb.ServedApp]:
        if self._unloaded:
            # The caller would take an app that is missing from the list for one that is not served.
            message = "The orchestrator cannot list its apps until it can load every record. Its log says what to do."
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, message)
        return listing.served_apps(self._apps, after_project_id)

    def failing_tasks(self) -> list[str]:
        return [
            *self._load_tasks.failing(),
            *self._job_tasks.failing(),
            *self._cleanup_tasks.failing(),
            *self._background.failing(),
            *failing_tasks_of(self._hosting),
        ]

    def _require_loaded(self, project_id: str) -> None:
        if app_folder(self._root, project_id) in self._unloaded:
            message = "The orchestrator cannot load this app's record. Its log says why, and what to do."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message)

    def _admit(self, claim: pb.Claim, deployment_id: str) -> tuple[App, list[Runner]]:
        """Rejects a stale fence and records a newer one. Returns the app, and the runners that were told to stop.

        A newer fence stops the jobs of other deployments only. If it comes with the same deployment, another Publish
        replica has resumed that deployment, and its job must continue.
        """
        if claim.project_id not in self._apps:
            # Treating an unloaded app as a new one would reset its fence, and delete its artifacts as unused.
            self._require_loaded(claim.project_id)
            self._apps[claim.project_id] = App(self._root, AppRecord(project_id=claim.project_id), self._reserve)
        app = self._apps[claim.project_id]
        if claim.fence < app.record.fence:
            raise stale_fence(app.record.fence)
        superseded = []
        if claim.fence > app.record.fence:
            app.record.fence = claim.fence
            superseded = [runner for runner in self._runners_of(app) if runner.job.deployment_id != deployment_id]
        for runner in superseded:
            runner.stop()
        return app, superseded

    async def _attach(self, step: Step, request: Request) -> tuple[App, JobRecord]:
        """Returns the record of the job that the request asks for, and starts the job if it is new."""
        # INVALID_ARGUMENT promises that nothing has changed, so this check must come before the fence is recorded.
        log.check_cursor(request.cursor)
        app, _ = self._admit(request.claim, request.deployment_id)
        deployment = app.record.deployment(request.deployment_id)
        if step not in deployment.jobs:
            job = deployment.jobs[step] = new_jobs.record_of(step, request, app.record)
            if deployment.stopped:
                job.outcome = JobResult(failure_kind=PlatformFailed.kind, message=messages.STOPPED)
            else:
                earlier = self._runners_of(app)
                for other in earlier:
                    other.stop()
                job.request = sealing.seal_request(request, self._settings)
                self._start(self._new_runner(step, request, job, app), earlier)
                await asyncio.sleep(0)  # This lets the job start if it need not wait, so that one save covers both.
        await app.save()
        return app, deployment.jobs[step]

    async def _follow(
        self,
        app: App,
        job: JobRecord,
        request: Request,
        response: type[Response],
        success: Callable[[JobResult], Response],
    ) -> AsyncGenerator[Response, None]:
        """Yields the job's log from the request's cursor onwards, and then its outcome."""
        reader = log.LogReader(app.logs / job.id, request.cursor)
        while True:
            runner = self._runners.get(job.id)
            # The event is taken before reading, so that a line written during the read still wakes this loop.
            grown = runner.job.log.grown if runner and not runner.ended.is_set() else None
            if lines := await asyncio.to_thread(reader.read):
                batch = response(lines=[LogLine(text=line) for line in lines], cursor=reader.cursor)
                if isinstance(batch, pb.BuildResponse):
                    batch.waiting_for_slot = reader.is_within_first(job.waiting_log_bytes)
                yield batch
            elif grown:
                await grown.wait()
            else:
                break
        assert job.outcome
        if kind := FailureKind.ValueType(job.outcome.failure_kind):
            failure = Failure(
                kind=kind,
                message=job.outcome.message,
                release_lost=job.outcome.release_lost,
                release_step_cut_off=job.outcome.release_step_cut_off,
            )
            last = response(failure=failure)
        else:
            last = success(job.outcome)
        if job.outcome.output_was_lost:
            last.lines.add(text=LOST_OUTPUT)
        last.cursor = reader.cursor
        yield last

    def _runners_of(self, app: App) -> list[Runner]:
        return [self._runners[job.id] for job in app.record.jobs() if job.id in self._runners]

    def _new_runner(
        self, step: Step, request: Request, record: JobRecord, app: App, logged_lines: Sequence[str] = ()
    ) -> Runner:
        job = Job(request, record, app, self._settings, self._store, self._forks, logged_lines)
        return Runner(
            step, job, record, app, self._hosting, self._settings, self._build_turns, self._slugs, self._domains
        )

    def _start(self, runner: Runner, earlier: list[Runner]) -> None:
        async def run() -> None:
            await runner.run(earlier)
            if not runner.ended.is_set():
                return  # The orchestrator is shutting down, and has left the job to the next one.
            del self._runners[runner.job.id]
            self._clean_up(runner.app)

        self._runners[runner.job.id] = runner
        self._job_tasks.start(f"{runner.job.project_id}/{runner.job.deployment_id}/{runner.job.id}", run)

    def _clean_up(self, app: App) -> None:
        self._cleanup_tasks.start(app.record.project_id, partial(retention.delete_unused, app, self._hosting))

    async def recover_from_restart(self) -> None:
        """Goes on with each unfinished job that can, and fails the others.

        An app that cannot be loaded does not keep the others from being served. Its calls are refused, and its files
        are left untouched, until a later attempt loads it.
        """
        if self._hosting.survives_restarts:
            self._forks.ensure_running()  # Its imports are then done before the first build needs it.
        unfinished = []
        for folder in await in_thread(app_folders, self._root, self._reserve):
            try:
                app, jobs = await in_thread(self._load, folder)
            except Exception as error:
                structlog.get_logger().error("cannot load an app", folder=str(folder), error=str(error))
                self._unloaded.add(folder)
                continue
            if app:
                self._apps[app.record.project_id] = app
            unfinished += jobs
        await in_thread(recovery.clear_what_cannot_be_followed, self._root, unfinished)
        space = SpaceMonitor(self._root, self._reserve, self._apps)
        await space.check()
        self._background.start("watch the free space", space.run)
        self._resume_or_fail(unfinished)
        for folder in self._unloaded:
            self._load_tasks.start(folder.name, partial(self._load_again, folder))
        self._background.start("clean up after a restart", self._clean_up_all_apps)

    async def _load_again(self, folder: Path) -> None:
        app, unfinished = await in_thread(self._load, folder)
        await in_thread(recovery.clear_what_cannot_be_followed, self._root, unfinished)
        # There is no `await` below, so a call cannot find the app before its unfinished jobs have their runners.
        if app:
            self._apps[app.record.project_id] = app
        self._resume_or_fail(unfinished)
        self._unloaded.remove(folder)

    def _load(self, folder: Path) -> tuple[App | None, list[recovery.UnfinishedJob]]:
        """Returns the app in this folder, if any, and its unfinished jobs. This method blocks."""
        app = load_app(folder, self._reserve)
        return app, recovery.unfinished_jobs_of(app, self._hosting, self._settings) if app else []

    def _resume_or_fail(self, jobs: list[recovery.UnfinishedJob]) -> None:
        for job in recovery.in_order_of_resuming(jobs):
            if not job.record.operation:  # The released version stored none.
                job.record.operation = new_jobs.operation_of(job.step, job.request, job.app.record)
            runner = self._new_runner(job.step, job.request, job.record, job.app, job.logged_lines)
            if job.failure:
                runner.stop(job.failure)
            self._start(runner, earlier=self._runners_of(job.app))

    async def _clean_up_all_apps(self) -> None:
        for app in list(self._apps.values()):
            cleanup = partial(retention.delete_unused, app, self._hosting)
            await self._cleanup_tasks.start_and_wait_briefly(app.record.project_id, cleanup)

    async def close(self) -> None:
        """Leaves or fails the running jobs. If a switch is still running after the wait, the next start finishes it."""
        await self._load_tasks.close()
        for runner in self._runners.values():
            runner.shut_down()
        await self._job_tasks.close(_CLOSING_SECONDS)
        await self._cleanup_tasks.close(_CLEANUP_CLOSING_SECONDS)
