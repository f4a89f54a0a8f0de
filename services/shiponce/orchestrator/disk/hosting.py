"""Where apps run: the part of a back end that differs between platforms."""

from abc import ABC, abstractmethod
from pathlib import Path

from shiponce.orchestrator.disk.job import Job


class Hosting(ABC):
    """Builds, releases and removes, with no thought for fences, repeated calls or logs.

    An app's jobs run one at a time. To fail one, raise a `failures.Failed`; any other error counts as the platform's.

    `build` and `prepare` run once at most, and are cancelled by a stop or a deadline. `release` and `remove` are never
    cancelled while the orchestrator runs, and so must bound their own time. If it dies during one, that one is called
    again at the next start, with `job.resumed` set, so they must be repeatable.
    """

    @abstractmethod
    async def build(self, job: Job) -> None:
        """Builds `job.source`. What it leaves in `job.folder` is there for every release of the artifact."""

    async def prepare(self, job: Job) -> None:  # noqa: B027
        """Does what can still be undone before `release`, such as starting the app. It must move no traffic."""

    async def abandon(self, job: Job) -> None:  # noqa: B027
        """Undoes `prepare`, however far it got, for a release that failed, was stopped or was cut off by a crash."""

    @abstractmethod
    async def release(self, job: Job) -> str:
        """Moves `job.slug` to the artifact, drops `job.old_slugs`, and returns the URL.

        Raising reports the deployment as failed, so never raise once traffic has moved.
        """

    @abstractmethod
    async def remove(self, job: Job) -> None:
        """Takes the app offline, under `job.slug` and `job.old_slugs`. The app may not be there."""

    async def discard(self, project_id: str, folder: Path) -> None:  # noqa: B027
        """Frees what an artifact holds elsewhere, just before its folder is deleted. Its build may have failed."""

    async def output(self, project_id: str, max_lines: int) -> list[str]:
        """What the live release printed last, masked."""
        return []
