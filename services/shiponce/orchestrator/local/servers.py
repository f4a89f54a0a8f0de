"""Starts, drains and stops the instances of process and container apps.

The routes are the only record of which instance is live. Every other instance is drained and stopped, unless a running
job is starting it. The same rule therefore cleans up after an error or a crash at any point.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path

import structlog

from shiponce.orchestrator.disk import Job, sealing
from shiponce.orchestrator.disk.records import unfinished_job_ids
from shiponce.orchestrator.failures import Failed, Unhealthy
from shiponce.orchestrator.local import builds, daemons, health, keeper, ports, supervisor
from shiponce.orchestrator.local.cold_start import ColdStart
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.instances import Instance, InstanceFiles, ServerRecipe
from shiponce.orchestrator.local.network import app_port
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.local.run_specs import RunSpecs
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.local.start_turns import StartTurns
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.tasks import RetriedTasks
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.turns import waiting_for_releases
from shiponce.problems import SetupError
from shiponce.v1.orchestrator_pb2 import ReleaseRequest

log = structlog.get_logger()

# An instance has drained once it has had no connection at this many consecutive checks. One check is not enough,
# because the gateway may have read the old route for a request and not have connected yet.
_IDLE_CHECKS = 3
_IDLE_CHECK_SECONDS = 0.7


class Servers:
    """All instances on this machine. To retire an instance is to drain it, stop it and delete its files."""

    def __init__(
        self,
        settings: OrchestratorSettings,
        sandbox: Sandbox,
        networks: Networks,
        routes: Routes,
        app_builds: builds.Builds,
        caddy: Path,
    ) -> None:
        self._settings, self._networks, self._routes, self._builds = settings, networks, routes, app_builds
        self._apps = settings.data_dir.resolve() / "apps"
        self._files = InstanceFiles(supervisor.folder_in(settings.data_dir))
        self._run_specs = RunSpecs(settings, sandbox, networks, self._files, caddy)
        self._supervisor = supervisor.Supervisor(settings.data_dir)
        self._ports = ports.Ports(*settings.app_ports)
        self._turns = StartTurns(settings)
        self.cold_start = ColdStart(settings, self._turns, self._files)
        self._instances: dict[str, Instance] = {}
        self._starting: set[str] = set()  # The ids of jobs that may yet switch to their instance.
        self._retiring: dict[str, asyncio.Task[None]] = {}  # The task that retires each instance, by instance id.
        self._retire_tasks = RetriedTasks("retire a server")
        self._restart_tasks = RetriedTasks("restart a server")
        self._changing = asyncio.Lock()  # Held while instances are added to supervisord or switched to.

    async def open(self) -> None:
        """Takes over the instances that the previous orchestrator left. Call it before the gateway starts."""
        await in_thread(supervisor.folder_in(self._settings.data_dir).mkdir, mode=0o700, exist_ok=True)
        await in_thread(supervisor.rename_copied_instances, self._settings.data_dir)
        self._instances = {instance.id: instance for instance in await in_thread(self._files.load)}
        self._starting = await in_thread(unfinished_job_ids, self._apps)
        await in_thread(self._routes.keep_only_ports, {(each.slug, each.port) for each in self._instances.values()})
        for instance in self._instances.values():
            self._ports.reserve(instance.port)
            await in_thread(self._reseal, instance)
        supervisors = await in_thread(daemons.find, daemons.Kind.SUPERVISORD, self._settings.data_dir)
        if self._instances or supervisors:
            async with self._changing:
                await self._ensure_supervised()

    async def keep_supervisor_running(self) -> None:
        """Starts supervisord again whenever it exits. It raises if that fails, so run it as a background task."""
        while True:
            await asyncio.sleep(0.25)
            async with self._changing:
                if self._instances:
                    await self._ensure_supervised()

    def failing_tasks(self) -> list[str]:
        return [*self._retire_tasks.failing(), *self._restart_tasks.failing()]

    async def close(self) -> None:
        """Leaves every app running. The next orchestrator finishes any draining that was in progress."""
        await self._restart_tasks.close()
        await self._retire_tasks.close()
        self._ports.close()

    def start_turn(self, job: Job, is_waiting: Callable[[], bool]) -> AbstractAsyncContextManager[None]:
        """Returns the turn that a release holds while its server starts."""

        def folder() -> Path | None:
            instance = self._instance_of(job)
            return self._files.folder(instance) if instance else None

        say_waiting = partial(job.say, waiting_for_releases(self._turns.limit))
        return self._turns.take(folder, say_waiting, job.has_started, job.tenant, is_waiting)

    async def restore_programs(self, recipe: ServerRecipe) -> None:
        """Call it before `start`. It can be slow."""
        await self._run_specs.restore_programs(recipe)

    async def start(self, job: Job, recipe: ServerRecipe) -> None:
        """Returns once the job's instance is healthy. After a restart, it goes on with the one that was starting."""
        self._starting.add(job.id)
        async with self._changing:
            await self._ensure_supervised()
            instance = self._instance_of(job) or await self._start_new_instance(job, recipe)
        given_port = self._networks.given_port(instance)
        what = "the container" if recipe.is_container else f"`{recipe.start}`"
        job.say(f"Starting {what} with PORT={given_port}")
        folder = self._files.folder(instance)
        try:
            await health.wait_until_healthy(instance, folder, self._settings)
            if not job.is_preview:
                await health.check_domains(job, instance)
        except Failed as failure:
            # The app is stopped before its output is read, because until then its keeper buffers an incomplete line.
            with suppress(OSError):
                await self._supervisor.stop(instance.id)
            lines = await in_thread(keeper.recent_output, folder, 100)
            job.log.append(lines)
            if recipe.is_container:
                await in_thread(Images(job.app_folder, self._settings).require_containers)
            if isinstance(failure, Unhealthy):
                printed = [line[:300] for line in lines if line.strip() and not line.startswith("[shiponce]")][-20:]
                ending = ["Its last output:", *printed] if printed else ["It printed nothing."]
                raise type(failure)("\n".join([str(failure), *ending])) from None
            raise
        if (seen := app_port.Seen.read(folder)) and seen.port != given_port:
            job.say(f"Requests go to port {seen.port}, as the app listens there and not on $PORT")
        job.say("The app is healthy")

    async def _start_new_instance(self, job: Job, recipe: ServerRecipe) -> Instance:
        assert isinstance(job.request, ReleaseRequest)
        instance = Instance(
            job_id=job.id,
            project_id=job.project_id,
            slug=job.slug,
            artifact=job.artifact,
            app_folder=job.app_folder.name,
            recipe=recipe,
            port=self._allocate_port(),
            sealed_variables=sealing.seal(job.request.variables, self._settings),
            is_preview=job.is_preview,
        )
        self._instances[instance.id] = instance
        await in_thread(self._files.save, instance)
        for note in await in_thread(self._write_launch_file, instance):
            job.say(note)
        await in_thread(self._supervisor.start, [instance.id])
        return instance

    async def switch(self, job: Job) -> int:
        """Routes the job's slug to the instance that the job started, and returns its port."""
        if job.resumed and (instance := self._instance_of(job)):
            # After a reboot the instance has only just been started again, so it may not answer yet.
            await self.cold_start.wait_until_up(instance)
        async with self._changing:
            instance = self._instance_of(job)
            assert instance
            await in_thread(self._routes.serve_port, job.project_id, job.slug, instance.port, job.old_slugs)
        return instance.port

    def retire_replaced(self, job: Job) -> None:
        """Begins to retire the app's instances that are not live. It neither waits nor raises.

        Call it once a release has switched, or is certain never to switch.
        """
        self._starting.discard(job.id)
        try:
            self._retire_unwanted(self._instances_of(job.project_id))
        except OSError:
            log.exception("cannot read an app's routes; its old release keeps running", project_id=job.project_id)

    async def stop(self, job: Job, everything: bool = False, slugs: Collection[str] = ()) -> None:
        """Stops the job's instance and those of `slugs`, or with `everything` all of the app's, without draining.

        An instance that a route leads to is kept.
        """
        self.retire_replaced(job)
        to_stop = [
            each
            for each in self._instances_of(job.project_id)
            if everything or each.job_id == job.id or each.slug in slugs
        ]
        tasks = []
        for instance in to_stop:
            if instance.id in self._retiring:
                instance.drain_until = 0
                tasks.append(self._retiring[instance.id])
        if tasks:
            await asyncio.wait(tasks, timeout=self._settings.stop_seconds + 30)

    async def delete_unused(self, app_folder: Path, removed: bool = False) -> None:
        def running() -> set[str]:
            return {each.artifact for each in self._instances.values() if each.app_folder == app_folder.name}

        await self._builds.delete_unused(app_folder, running, removed)

    async def output(self, project_id: str, max_lines: int) -> list[str]:
        instance = self.live_instance(project_id)
        return await in_thread(keeper.recent_output, self.folder(instance), max_lines) if instance else []

    async def restart(self, instance: Instance, kill: bool = False) -> None:
        await in_thread(self._supervisor.restart, instance.id, kill)

    @property
    def instances(self) -> Mapping[str, Instance]:
        """Every instance, live or not, by its id."""
        return self._instances

    def live_instance(self, project_id: str) -> Instance | None:
        """Returns the instance of the app's live release, which is never a preview's."""
        return next(
            (each for each in self._instances_of(project_id) if not each.is_preview and self.is_routed(each)), None
        )

    def is_held_for_its_data(self, instance: Instance) -> bool:
        """Whether an export has paused the instance, or an import has stopped it."""
        return bool(instance.recipe.data) and self._run_specs.workspace(instance).data.is_app_held()

    def folder(self, instance: Instance) -> Path:
        return self._files.folder(instance)

    def has_instances(self, project_id: str) -> bool:
        return bool(self._instances_of(project_id))

    def slugs(self, project_id: str) -> set[str]:
        return {instance.slug for instance in self._instances_of(project_id)}

    def _instances_of(self, project_id: str) -> list[Instance]:
        return [instance for instance in self._instances.values() if instance.project_id == project_id]

    def _instances_with(self, restart_key: str) -> list[Instance]:
        return [instance for instance in self._instances.values() if instance.restart_key == restart_key]

    def _instance_of(self, job: Job) -> Instance | None:
        newest_first = reversed(self._instances.values())
        return next((each for each in newest_first if each.job_id == job.id and each.id not in self._retiring), None)

    def is_routed(self, instance: Instance) -> bool:
        """Whether its slug's route leads to it, as to a live release or to a preview that is being served."""
        return self._routes.live_port(instance.slug) == instance.port

    def _is_wanted(self, instance: Instance) -> bool:
        return instance.id not in self._retiring and (instance.job_id in self._starting or self.is_routed(instance))

    def _allocate_port(self) -> int:
        """A port that is open to any app is skipped too, since that app could otherwise reach this one."""
        recorded = {port for instance in self._instances.values() for port in (instance.port, *instance.host_ports)}
        return self._ports.allocate(recorded | self._networks.listed_ports)

    def _write_launch_file(self, instance: Instance) -> list[str]:
        """Returns what the deployment's log should say about the instance. This method blocks."""
        spec, notes = self._run_specs.make(instance, self.live_instance(instance.project_id))
        if (host_ports := spec.network.host_ports if spec.network else []) != instance.host_ports:
            instance.host_ports = host_ports
            self._files.save(instance)
        self._supervisor.write_launch_file(instance.id, spec)
        return notes

    def _reseal(self, instance: Instance) -> None:
        """Encrypts the variables again with the newest key, so that an old key can be removed after one restart."""
        try:
            if variables := sealing.unseal(instance.sealed_variables, self._settings):
                instance.sealed_variables = sealing.seal(variables, self._settings)
                self._files.save(instance)
        except (SetupError, OSError) as error:
            log.error("cannot encrypt an app's variables again", project_id=instance.project_id, error=str(error))

    async def _ensure_supervised(self) -> None:
        """Starts or adopts supervisord if necessary, and then queues the apps that it does not have.

        Each is started by a task of its own, so that one which cannot be started does not keep the others down.
        """
        if self._supervisor.is_running():
            return
        instances_by_key = defaultdict(list)
        for instance in sorted(self._instances.values(), key=lambda each: each.is_preview):  # Live apps start first.
            instances_by_key[instance.restart_key].append(instance)
        try:
            await in_thread(self._supervisor.adopt_or_start)
            programs = await in_thread(self._supervisor.programs)
            for name in programs - self._instances.keys():  # A restore has removed the record of this program.
                self._retire_tasks.start(name, partial(self._supervisor.stop, name))
            to_start = []
            for key, instances in instances_by_key.items():
                try:
                    ready = await self._prepare_restart(instances, programs)
                    # A release in progress has a turn of its own, and is waiting for its instance.
                    to_start += [each.id for each in ready if each.job_id in self._starting]
                    if all(each.job_id in self._starting for each in ready):
                        continue
                except Exception as error:
                    log.error("cannot start an app", project_id=instances[0].project_id, error=str(error))
                self._restart_tasks.start(key, partial(self._restart_in_turn, key))
            await in_thread(self._supervisor.start, to_start)
        except BaseException:
            self._supervisor.forget()  # This makes the next call repeat all of these steps.
            raise

    async def _restart_in_turn(self, key: str) -> None:
        for instance in [each for each in self._instances_with(key) if self._is_wanted(each)]:
            await self._run_specs.restore_programs(instance.recipe)
        await self.cold_start.start_in_turn(key, partial(self._restart_app, key))

    async def _restart_app(self, key: str) -> Instance | None:
        """Returns the instance that it started, if any. The app may have changed while it waited for its turn."""
        async with self._changing:
            await self._ensure_supervised()
            instances = self._instances_with(key)
            programs = {each.id for each in instances if await in_thread(self._supervisor.has_program, each.id)}
            ready = await self._prepare_restart(instances, programs)
            await in_thread(self._supervisor.start, [each.id for each in ready])
        return ready[0] if ready else None

    async def _prepare_restart(self, instances: list[Instance], programs: Container[str]) -> list[Instance]:
        """Retires an app's unwanted instances, and writes launch files for the wanted ones that supervisord lacks.

        Returns the instances that are ready to start.
        """
        self._retire_unwanted(instances)
        ready = []
        for instance in instances:
            if not self._is_wanted(instance):
                continue
            if instance.id in programs:
                if not await in_thread(self._supervisor.has_launch_file, instance.id):
                    await in_thread(self._write_launch_file, instance)
                continue
            if not ports.is_free(instance.port):
                instance = await self._move_to_free_port(instance)
            await in_thread(self._write_launch_file, instance)
            ready.append(instance)
        return ready

    async def _move_to_free_port(self, old: Instance) -> Instance:
        """Replaces an instance whose port was taken while it was down, so that its visitors reach no other program."""
        try:
            new = old.model_copy(update={"id": secrets.token_hex(8), "port": self._allocate_port()})
        except Failed:
            if self.is_routed(old):
                await in_thread(self._routes.drop, old.project_id, [old.slug])
            raise
        self._instances[new.id] = new
        await in_thread(self._files.save, new)
        if self.is_routed(old):
            await in_thread(self._routes.serve_port, new.project_id, new.slug, new.port, ())
        old.drain_until = 0
        self._begin_retiring(old)
        return new

    def _retire_unwanted(self, instances: list[Instance]) -> None:
        for instance in instances:
            # The caller's list may be older than an `await`, during which an instance may have been deleted.
            if instance.id in self._instances and instance.id not in self._retiring and not self._is_wanted(instance):
                self._begin_retiring(instance)

    def _begin_retiring(self, instance: Instance) -> None:
        key = f"{instance.project_id}/{instance.id}"
        self._retiring[instance.id] = self._retire_tasks.start(key, partial(self._retire, instance))

    async def _retire(self, instance: Instance) -> None:
        """Every step is safe to repeat, because this is called again after an error."""
        await self._drain(instance)
        await in_thread(self._routes.forget_port, instance.slug, instance.port)
        await self._supervisor.stop(instance.id)
        await in_thread(self._files.delete, instance)
        del self._instances[instance.id], self._retiring[instance.id]
        self._ports.release(instance.port)
        try:
            await self.delete_unused(self._apps / instance.app_folder)
        except Exception:
            # The instance is gone, and a removal may be waiting for this task. The app's next cleanup tries again.
            log.exception("cannot delete an old build", project_id=instance.project_id)

    async def _drain(self, instance: Instance) -> None:
        """Waits until the instance has no connections, or its time to drain has run out."""
        if instance.drain_until is None:
            instance.drain_until = time.time() + self._settings.drain_seconds
            await in_thread(self._files.save, instance)
        idle_checks = 0
        while idle_checks < _IDLE_CHECKS and (left := instance.drain_until - time.time()) > 0:
            await asyncio.sleep(min(left, _IDLE_CHECK_SECONDS))
            idle_checks = 0 if await in_thread(ports.has_connections, instance.port) else idle_checks + 1
