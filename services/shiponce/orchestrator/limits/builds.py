"""Runs one of a build's commands under its limits."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import BuildLimitExceeded
from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.threads import in_thread


async def run_limited(
    job: Job,
    enforcer: Enforcer,
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    folder: Path,
    pass_fds: Sequence[int] = (),
) -> int:
    """Like `job.run`, but raises BuildLimitExceeded if the command exceeds a limit, whatever its exit code."""
    try:
        await in_thread(enforcer.open)
        code = await job.run(enforcer.wrap(command), environment, folder, pass_fds, on_start=enforcer.watch)
        if limit_message := await in_thread(enforcer.finish, code, job.log.tail()):
            raise BuildLimitExceeded(f"The build {limit_message}.")
        return code
    finally:
        await in_thread(enforcer.close)
