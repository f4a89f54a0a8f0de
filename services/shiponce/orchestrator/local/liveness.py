"""Probes the live servers that have a `health_path`, restarts those that keep failing, and reports their health."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from shiponce.orchestrator.local import addresses, keeper, probe, restart_counts
from shiponce.orchestrator.local.instances import Instance
from shiponce.orchestrator.local.servers import Servers
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.tasks import RetriedTasks
from shiponce.orchestrator.threads import in_thread
from shiponce.v1 import deployment_pb2 as pb

log = structlog.get_logger()

MAX_PROBES_PER_SECOND = 100
# With many apps, the healthy ones are probed less often. That leaves the rest of the rate for those that are failing.
_HEALTHY_PROBES_PER_SECOND = 50
_SECONDS_BETWEEN_RESTARTS = 1  # Many apps may fail together, as when their database is down.
_STATUS_PROBE_SECONDS = 0.5
_SETTLING_SECONDS = 10  # An app with no health_path counts as restarting for this long after it was started again.


@dataclass
class _Run:
    """What the probes have found out about one run of an app, from its start until it exits."""

    start_time: float | None = None  # This is None while the app is not running.
    has_answered: bool = False
    failures: int = 0  # The number of consecutive probes that have failed.
    problem: str = ""
    was_told_to_stop: bool = False  # This run is being restarted, because its probes kept failing.
    follows_hang: bool = False  # The run before this one was restarted for that reason.


class Liveness:
    """Watches the live servers on this machine. Each has a task of its own, so one that hangs delays no other."""

    def __init__(self, settings: OrchestratorSettings, servers: Servers) -> None:
        self._settings, self._servers = settings, servers
        self._runs: dict[str, _Run] = {}  # By instance id.
        self._watched: set[str] = set()
        self._tasks = RetriedTasks("probe a server")
        self._probe_queue, self._restart_queue = asyncio.Lock(), asyncio.Lock()

    async def keep_probing(self) -> None:
        """Starts a task for each new instance. Run it as a background task."""
        while True:
            for instance in self._servers.instances.values():
                if instance.recipe.health_path and instance.id not in self._watched:
                    self._watched.add(instance.id)
                    self._tasks.start(f"{instance.project_id}/{instance.id}", partial(self._watch, instance))
            await asyncio.sleep(min(self._settings.probe_interval_seconds, 2))

    def failing_tasks(self) -> list[str]:
        return self._tasks.failing()

    async def close(self) -> None:
        await self._tasks.close()

    async def health(self, instance: Instance) -> pb.AppHealth:
        folder = self._servers.folder(instance)
        state, detail = await self._state(instance, folder)
        crashes, hangs = restart_counts.read(folder, "crashes"), restart_counts.read(folder, "hangs")
        return pb.AppHealth(state=state, detail=detail, crash_restarts=crashes, hang_restarts=hangs)

    async def _state(self, instance: Instance, folder: Path) -> tuple[pb.HealthState.ValueType, str]:
        if instance.project_id in self._servers.cold_start.waiting and _start_time(folder) is None:
            return pb.HEALTH_STATE_WAITING, "The platform starts only a few servers at once."
        last_exit = keeper.Exit.read(folder)
        if instance.recipe.health_path:
            run = self._current_run(instance)
            if run.start_time is not None and not run.has_answered and not run.failures:
                await self._probe_briefly(instance, run)
            if run.was_told_to_stop or (run.follows_hang and self._is_starting(run)):
                return pb.HEALTH_STATE_RESTARTING, "Its health_path kept failing."
            if run.failures:
                return pb.HEALTH_STATE_NOT_ANSWERING, _describe_failures(run)
            is_starting = self._is_starting(run)
        else:
            start_time = _start_time(folder)
            is_settling = start_time is None or (last_exit is not None and time.time() < start_time + _SETTLING_SECONDS)
            is_starting = is_settling or instance.project_id in self._servers.cold_start.starting
        if is_starting:
            return (pb.HEALTH_STATE_RESTARTING, f"It {last_exit}.") if last_exit else (pb.HEALTH_STATE_STARTING, "")
        detail = "" if instance.recipe.health_path else "It has no health_path, so a hang would go unnoticed."
        return pb.HEALTH_STATE_RUNNING, detail

    async def _probe_briefly(self, instance: Instance, run: _Run) -> None:
        """Finds out whether a new run is up already, since its first regular probe may be a long way off."""
        with suppress(OSError):
            if not await self._probe(instance, _STATUS_PROBE_SECONDS):
                run.has_answered = True

    async def _watch(self, instance: Instance) -> None:
        await asyncio.sleep(self._pause(_Run()) * random.random())  # This spreads the probes out after a restart.
        while instance.id in self._servers.instances:
            await _wait_in_queue(self._probe_queue, 1 / MAX_PROBES_PER_SECOND)
            run = self._current_run(instance)
            if run.start_time is not None and self._servers.is_routed(instance):
                await self._check(instance, run)
            await asyncio.sleep(self._pause(run))
        self._watched.discard(instance.id)
        self._runs.pop(instance.id, None)

    def _pause(self, run: _Run) -> float:
        interval = self._settings.probe_interval_seconds
        return interval if run.failures else max(interval, len(self._watched) / _HEALTHY_PROBES_PER_SECOND)

    async def _check(self, instance: Instance, run: _Run) -> None:
        if self._servers.is_held_for_its_data(instance):
            return
        is_starting = self._is_starting(run)
        problem = await self._probe(instance, self._settings.probe_timeout_seconds)
        if not problem:
            run.has_answered, run.failures = True, 0
        elif not is_starting and not self._servers.is_held_for_its_data(instance):
            run.failures, run.problem = run.failures + 1, problem
            if 0 < self._settings.probe_failures <= run.failures:
                await self._restart(instance, run)

    async def _restart(self, instance: Instance, run: _Run) -> None:
        await _wait_in_queue(self._restart_queue, _SECONDS_BETWEEN_RESTARTS)
        # The app may have recovered, exited or been replaced while it was waiting.
        if not await self._probe(instance, min(self._settings.probe_timeout_seconds, _STATUS_PROBE_SECONDS)):
            run.failures = 0
            return
        if self._current_run(instance) is not run or not self._servers.is_routed(instance):
            return
        if not run.was_told_to_stop:
            log.warning("restarting an app", project_id=instance.project_id, reason=_describe_failures(run))
            await in_thread(_record_hang, self._servers.folder(instance), _describe_failures(run))
        # If the same run is still there from the last time, its keeper hangs too.
        await self._servers.restart(instance, kill=run.was_told_to_stop)
        run.was_told_to_stop = True
        deadline = time.monotonic() + self._settings.stop_seconds + 30
        while self._current_run(instance) is run and time.monotonic() < deadline:
            await asyncio.sleep(0.25)

    async def _probe(self, instance: Instance, seconds: float) -> str | None:
        return await probe.find_problem(instance.health_url, addresses.host_of(instance.slug, self._settings), seconds)

    def _current_run(self, instance: Instance) -> _Run:
        """Returns what is known of the app's present run. It is a new object once the app has exited or restarted."""
        run, start_time = self._runs.get(instance.id, _Run()), _start_time(self._servers.folder(instance))
        if run.start_time != start_time:
            follows_hang = run.was_told_to_stop or (run.follows_hang and run.start_time is None)
            run = _Run(start_time, follows_hang=follows_hang)
        self._runs[instance.id] = run
        return run

    def _is_starting(self, run: _Run) -> bool:
        """A run has as long for its first answer as a new release has, and no failure counts until then."""
        if run.has_answered:
            return False
        return run.start_time is None or time.time() < run.start_time + self._settings.health_timeout_seconds


async def _wait_in_queue(queue: asyncio.Lock, seconds_each: float) -> None:
    """Limits a rate: the callers that share a queue return one at a time, at least `seconds_each` apart."""
    async with queue:
        await asyncio.sleep(seconds_each)


def _start_time(folder: Path) -> float | None:
    try:
        return (folder / "pid").stat().st_mtime
    except FileNotFoundError:
        return None


def _describe_failures(run: _Run) -> str:
    count = "The last probe" if run.failures == 1 else f"The last {run.failures} probes"
    return f"{count} of its health_path failed: it {run.problem}."


def _record_hang(folder: Path, reason: str) -> None:
    restart_counts.add(folder, "hangs")
    with suppress(OSError), (folder / "output").open("a") as output:
        output.write(f"[shiponce] Restarting the app. {reason}\n")
