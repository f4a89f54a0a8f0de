"""The failures that the disk back end itself reports, and the conversion between errors and stored outcomes."""

from typing import TYPE_CHECKING

import structlog

from shiponce import disk_space
from shiponce.orchestrator.disk.full_disk import DiskFull
from shiponce.orchestrator.disk.records import JobResult, Step
from shiponce.orchestrator.failures import (
    BuildFailed,
    Failed,
    PlatformFailed,
    ReleaseLost,
    ReleaseStepCutOff,
    ReleaseStepTimedOut,
    Unhealthy,
)
from shiponce.orchestrator.output import truncate_line

if TYPE_CHECKING:
    from shiponce.orchestrator.disk.job import Job

log = structlog.get_logger()

_NOT_THE_APP = "Nothing is wrong with the app: try again."
INTERRUPTED = f"The orchestrator restarted during this deployment. {_NOT_THE_APP}"
KEY_MISSING = f"The orchestrator restarted without the key to this deployment's variables. {_NOT_THE_APP}"
PROCESS_GONE = f"The build's process is gone, as after a reboot of the platform's machine. {_NOT_THE_APP}"
RELEASE_STEP_NOT_RUN = f"The platform ended the release step's process before the step began. {_NOT_THE_APP}"
TERMINATED = f"The build was ended on the platform's machine, as when that shuts down. {_NOT_THE_APP}"
_STEP_NOUNS = {"remove_previews": "removal of previews", "set_domains": "change of domains", "import_data": "import"}


def internal_failure(step: Step, cause: str | None = None) -> PlatformFailed:
    detail = f" ({cause})" if cause else ""
    return PlatformFailed(
        f"The {_STEP_NOUNS.get(step, step)} failed inside the orchestrator{detail}. Try again; if it happens "
        "again, tell the platform's operator."
    )


def of_error(error: BaseException, step: Step, job: "Job") -> JobResult:
    """Returns the outcome of a job that raised this error, with secrets masked. An unexpected error is logged."""
    if not isinstance(error, Failed) and disk_space.is_full_error(error):
        error = DiskFull()
    if not isinstance(error, Failed):
        log.error("job failed", deployment_id=job.deployment_id, error=job.output.mask(repr(error)))
        error = internal_failure(step, error.strerror if isinstance(error, OSError) else None)
    message = truncate_line(job.output.mask(str(error)))
    return JobResult(
        failure_kind=error.kind,
        message=message,
        release_lost=isinstance(error, ReleaseLost),
        release_step_cut_off=isinstance(error, ReleaseStepCutOff),
    )


def raise_if_failed(result: JobResult) -> None:
    """Raises again the failure that a worker has stored."""
    if result.release_step_cut_off:
        is_timeout = result.failure_kind == ReleaseStepTimedOut.kind
        raise (ReleaseStepTimedOut if is_timeout else ReleaseStepCutOff)(result.message)
    if result.failure_kind:
        classes: dict[int, type[Failed]] = {BuildFailed.kind: BuildFailed, Unhealthy.kind: Unhealthy}
        raise classes.get(result.failure_kind, PlatformFailed)(result.message)
