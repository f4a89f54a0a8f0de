"""Builds every kind of source. All of this runs in the build's worker process, which outlives the orchestrator."""

from pathlib import Path

from shiponce.orchestrator import detect, health_rules
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.limits.builds import run_limited
from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.limits.spec import Limits
from shiponce.orchestrator.local import web_files
from shiponce.orchestrator.local.app_toolchains import AppToolchains
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.instances import RECIPE_FILE, ServerRecipe
from shiponce.orchestrator.local.network.namespace import Network
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.sites import unused_rules
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.toolchains.provider import fetched_ids


def folder_of(app_folder: Path, artifact: str) -> Path:
    """Returns a build's folder. For a process it holds `app` and `home`.

    For a container it is empty, and its existence records that the image exists.
    """
    return app_folder / "builds" / artifact


def _platform_lacks(what: str) -> PlatformFailed:
    return PlatformFailed(f"This app needs {what}, which the platform lacks. Ask its operator for it.")


class Builder:
    """The steps of a build. It is pickled and sent to the worker, so it must hold no locks, sockets or the like."""

    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox, networks: Networks) -> None:
        self._settings, self._sandbox, self._networks = settings, sandbox, networks

    async def build(self, job: Job) -> None:
        await self._build(job, folder_of(job.app_folder, job.artifact))

    async def _build(self, job: Job, folder: Path) -> None:
        source, home = folder / "app", folder / "home"
        await in_thread(home.mkdir, parents=True)
        job.say("Unpacking the source")
        await job.unpack(source)
        plan = await in_thread(detect.plan_for, source)
        for line in detect.describe(plan):
            job.say(line)
        toolchains = await AppToolchains(self._settings, self._sandbox).provide(job, plan.toolchains)
        finder = await in_thread(detect.OutputFinder, source, plan)
        if plan.commands:
            async with self._networks.for_build(job) as network:
                for command in plan.commands:
                    await self._run(job, plan, command, source, home, network, fetched_ids(toolchains))
        if isinstance(plan, detect.StaticSitePlan):
            output, notes = await in_thread(finder.find)
            for note in notes + await in_thread(web_files.store_site, source, output, job.folder, plan.many_pages):
                job.say(note)
            await in_thread(files.delete, folder)
            return
        for note in await in_thread(unused_rules.of_server, source):
            job.say(note)
        if isinstance(plan, detect.ContainerPlan):
            exposed = await Images(job.app_folder, self._settings).build(job, source, plan.dockerfile, self._networks)
            recipe = ServerRecipe(health_path=plan.health_path, port=plan.port, exposed_ports=exposed)
            unwanted = [source, home]
        else:
            await in_thread(web_files.store_hashed_files, source, job.folder, self._settings.max_kept_hashed_bytes)
            recipe = ServerRecipe(start=plan.start, health_path=plan.health_path, port=plan.port, has_limits=True)
            recipe.toolchains = fetched_ids(toolchains)
            unwanted = [home / ".npm"]
        for path in unwanted:
            await in_thread(files.delete, path)
        await in_thread(files.write_durably, job.folder / RECIPE_FILE, recipe.model_dump_json().encode())

    async def _run(
        self,
        job: Job,
        plan: detect.BuildPlan,
        command: detect.BuildCommand,
        source: Path,
        home: Path,
        network: Network,
        toolchain_ids: list[str],
    ) -> None:
        job.say(f"$ {command.text}")
        variables = {"CI": "true", **plan.environment, **job.variables}
        launch = self._sandbox.launch(command.text, source, home, variables, toolchain_ids)
        enforcer = Enforcer(Limits.for_build(self._settings), [source, home])
        with launch.opened() as (arguments, pass_fds):
            code = await run_limited(job, enforcer, network.wrap(arguments), launch.environment, source, pass_fds)
        if code and command.missing_if_fails:
            raise _platform_lacks(command.missing_if_fails)
        if code:
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = job.output.mask(command.text)[:200]
            advice = (
                health_rules.COMMAND_NOT_FOUND_ADVICE
                if code == 127
                else command.advice or "Read its output in the log, fix it and publish again."
            )
            raise BuildFailed(f"`{shown}` ended with {how}. {advice}")
