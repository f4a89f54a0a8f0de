"""The part of a back end that depends on where the apps run."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from shiponce.orchestrator.disk.job import Job
from shiponce.v1.data_pb2 import GetDataResponse
from shiponce.v1.domains_pb2 import Certificate, Domain


class Hosting(ABC):
    """Builds, releases and removes apps. The disk back end takes care of fences, repeated calls and logs.

    An app's jobs run one at a time. To fail a job, raise a subclass of `failures.Failed`. Any other exception is
    reported as a failure of the platform. An exception never becomes a gRPC status, so a hosting cannot break the rule
    that a refused call has changed nothing.

    `build` and `prepare` are called at most once for a job, and are cancelled if it is stopped or passes its deadline.
    `release`, `remove`, `suspend` and `erase_app_data` are never cancelled while the orchestrator runs, so they need
    timeouts of their own. If the orchestrator dies during one of them, it is called again at the next start with
    `job.resumed` set, so each must be safe to repeat.

    A job that is waiting for its turn keeps its place across a restart. One that is in `build` or `prepare` fails,
    unless the hosting sets `survives_restarts`.

    A hosting with background tasks may add `failing_tasks(self) -> list[str]`, to report in the health check those that
    keep failing.
    """

    # If this is true, a restart of the orchestrator cancels `build` or `prepare` without `abandon`, and the next
    # orchestrator calls it again for the same job. `build` should then do its work in `job.run_detached`, and
    # `prepare` must go on from whatever it had done.
    survives_restarts = False
    can_suspend = False  # Set this if you implement `suspend`.
    can_preview = False  # Set this if you implement `serve_preview` and `remove_previews`.
    can_serve_domains = False  # Set this if you implement `set_domains`.
    can_keep_data = False  # Set this if you implement `describe_data`, `export_data` and `import_data`.
    runs_release_step = False  # Set this if `prepare` runs the app's release step when `job.runs_release_step` is true.

    @abstractmethod
    async def build(self, job: Job) -> None:
        """Builds `job.source`. Files left in `job.folder` are available to every release of this artifact."""

    def release_turn(self, job: Job) -> AbstractAsyncContextManager[object]:
        """Returns a context that is held around `prepare` and `release`, and whose entry may wait for other releases.

        The release's deadline starts once it has been entered. It must not wait if `job.has_started`.
        """
        return nullcontext()

    async def release_step_seconds(self, job: Job) -> float:
        """Returns how long this job's release step may take, if it has one. It is added to the release's deadline."""
        return 0

    async def prepare(self, job: Job) -> None:  # noqa: B027
        """Does the part of a release that can still be undone, such as starting the app. It must not move traffic."""

    async def abandon(self, job: Job) -> None:  # noqa: B027
        """Undoes a complete or partial `prepare`, after the release failed, was stopped or was ended by a crash.

        It has nothing to do with Publish's ABANDONED, which is a build whose claim expired. If it finds that the app's
        release step began and did not end, it raises ReleaseStepCutOff, which then becomes the job's failure.
        """

    @abstractmethod
    async def release(self, job: Job) -> str:
        """Routes `job.slug` to the artifact, removes the routes of `job.old_slugs`, and returns the app's URL.

        An exception reports the deployment as failed, so never raise one after traffic has moved.
        """

    @abstractmethod
    async def remove(self, job: Job) -> None:
        """Removes the routes of `job.slug` and `job.old_slugs` and stops the app, which may be offline already."""

    async def suspend(self, job: Job) -> None:
        """Answers every request for `job.slug` with `suspended_page`, removes `job.old_slugs`, and stops the app.

        The app may not be live. The page must stay until `release` succeeds or `remove` is called, and the app's
        artifacts must stay fit for `release`. This is called only if `can_suspend` is true.
        """
        raise NotImplementedError

    async def erase_app_data(self, job: Job) -> None:  # noqa: B027
        """Erases the logs, variables and copies of sources that the hosting keeps outside `job.app_folder`.

        A purge calls it once the app is offline, and then empties `job.app_folder`. It calls `remove` first, unless
        the app has no slug of its own, as after an earlier removal. Raise if anything is left.
        """

    async def discard(self, project_id: str, folder: Path) -> None:  # noqa: B027
        """Frees whatever an artifact uses outside its folder, just before that folder is deleted.

        It is also called for the artifact of a build that failed. If it raises, it is called again later.
        """

    async def output(self, project_id: str, max_lines: int) -> list[str] | None:
        """Returns the last lines that the live release printed, with secrets masked.

        None tells users that this hosting does not collect output, so that they do not think the app printed nothing.
        """
        return None

    async def serve_preview(self, job: Job) -> str:
        """Routes `job.slug`, which is the preview's name, to the artifact, and returns the preview's URL.

        It takes the place of `release` in a job whose `is_preview` is true. `build` and `prepare` come before it as
        usual, and must leave the live release, its data and its build cache alone. It follows the rules for `release`.
        """
        raise NotImplementedError

    async def remove_previews(self, job: Job, names: Collection[str]) -> None:
        """Stops these previews, and removes their routes and scratch data. Any of them may be gone already.

        It is also called after `serve_preview`, for older previews, and after `remove` or `suspend`, for all of them.
        If `serve_preview` raises, it is called for that preview, before `abandon`.
        """
        raise NotImplementedError

    async def set_domains(self, job: Job) -> None:
        """Serves at `job.domains`, and no longer at `job.old_domains`, whatever is served at the app's slug.

        `job.slug` is empty if the app is neither live nor suspended. Later jobs get the same `job.domains`, and
        `remove` gets them as `job.old_domains`, which it must drop. It follows the rules for `release`.
        """
        raise NotImplementedError

    async def describe_domains(self, project_id: str, hosts: Collection[str]) -> list[Domain]:
        """Returns the certificate and the URL of each host, as far as the hosting knows them."""
        unknown = Certificate(detail="The platform's hosting does not report certificates. Its operator can tell you.")
        return [Domain(host=host, certificate=unknown) for host in hosts]

    async def delete_data(self, job: Job) -> None:  # noqa: B027
        """Sets the app's data aside, once a removal has taken the app offline. It follows the rules for `remove`.

        Unlike `remove`, it is also called for an app with no slug of its own. A purge calls `erase_app_data` instead.
        """

    async def describe_data(self, project_id: str) -> GetDataResponse:
        raise NotImplementedError

    def export_data(self, project_id: str, deleted: bool) -> AsyncGenerator[bytes, None]:
        """Yields the archive that data.proto describes. It runs beside the app's jobs, and may raise a Refusal."""
        raise NotImplementedError

    async def import_data(self, job: Job) -> None:
        """Replaces the app's data with that in `job.source`. It follows the rules for `release`."""
        raise NotImplementedError
