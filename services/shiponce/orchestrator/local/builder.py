"""Builds every kind of source. All of this runs in the build's worker process, which outlives the orchestrator."""

from contextlib import AsyncExitStack
from pathlib import Path

from shiponce.orchestrator import detect, health_rules
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.limits.builds import run_limited
from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.limits.spec import Limits
from shiponce.orchestrator.local import web_files
from shiponce.orchestrator.local.app_toolchains import AppToolchains
from shiponce.orchestrator.local.build_cache.session import CacheSession
from shiponce.orchestrator.local.data.folder import SEED
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.instances import RECIPE_FILE, ServerRecipe
from shiponce.orchestrator.local.network.namespace import Network
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.sites import unused_rules
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.toolchains.provider import fetched_ids

# npm, Vite and TypeScript would each spend time on writing a compile cache to /tmp, which ends with the command.
_BUILD_VARIABLES = {"CI": "true", "NODE_DISABLE_COMPILE_CACHE": "1"}


def folder_of(app_folder: Path, artifact: str) -> Path:
    """Returns a build's folder. For a process it holds `app` and `home`.

    For a container it is empty, and its existence records that the image exists.
    """
    return app_folder / "builds" / artifact


def _store_seed(source: Path, data: str, artifact: Path) -> None:
    """Moves what the finished build has at the data folder's path into the artifact."""
    if data:
        detect.require_plain_folder(source, data)  # The build may have put a link there.
        if (source / data).exists():
            (source / data).rename(artifact / SEED)


class Builder:
    """The steps of a build. It is pickled and sent to the worker, so it must hold no locks, sockets or the like."""

    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox, networks: Networks) -> None:
        self._settings, self._sandbox, self._networks = settings, sandbox, networks

    async def build(self, job: Job) -> None:
        folder = folder_of(job.app_folder, job.artifact)
        source, home = folder / "app", folder / "home"
        await in_thread(home.mkdir, parents=True)
        job.say("Unpacking the source")
        await job.unpack(source)
        plan = await in_thread(detect.plan_for, source)
        for line in detect.describe(plan):
            job.say(line)
        toolchains = await AppToolchains(self._settings, self._sandbox).provide(job, plan.toolchains)
        if plan.data and isinstance(plan, detect.ProcessPlan):  # A build may load code that opens its database.
            await in_thread((source / plan.data).mkdir, parents=True, exist_ok=True)
        finder = await in_thread(detect.OutputFinder, source, plan)
        cache = await in_thread(CacheSession, job, folder, plan, toolchains, self._sandbox, self._settings)
        await self._run_commands(job, plan, folder, cache, fetched_ids(toolchains))
        if isinstance(plan, detect.StaticSitePlan):
            output, notes = await in_thread(finder.find)
            for note in notes + await in_thread(web_files.store_site, source, output, job.folder, plan.many_pages):
                job.say(note)
            await in_thread(cache.offer, keeps_folder=False)
            return
        for note in await in_thread(unused_rules.of_server, source):
            job.say(note)
        if isinstance(plan, detect.ContainerPlan):
            recipe = await Images(job.app_folder, self._settings, job.is_preview).build(
                job, source, plan, self._networks
            )
            await in_thread(_store_seed, source, plan.data, job.folder)
            await in_thread(cache.offer, keeps_folder=False)
            await in_thread(folder.mkdir)
        else:
            # This comes first, so that the gateway is given none of the data folder's files to serve.
            await in_thread(_store_seed, source, plan.data, job.folder)
            await in_thread(web_files.store_hashed_files, source, job.folder, self._settings.max_kept_hashed_bytes)
            recipe = ServerRecipe(start=plan.start, has_limits=True, toolchains=fetched_ids(toolchains))
            await in_thread(cache.offer, keeps_folder=True)
            await in_thread(files.delete, home / ".npm")
        recipe.health_path, recipe.port = plan.health_path, plan.port
        recipe.release, recipe.data = plan.release, plan.data
        await in_thread(files.write_durably, job.folder / RECIPE_FILE, recipe.model_dump_json().encode())

    async def _run_commands(
        self, job: Job, plan: detect.BuildPlan, folder: Path, cache: CacheSession, toolchain_ids: list[str]
    ) -> None:
        network: Network | None = None

        async def run(command: detect.BuildCommand) -> None:
            nonlocal network
            # The network is started for the first command, since the cache may leave none to run.
            network = network or await opened.enter_async_context(self._networks.for_build(job))
            await self._run(job, plan, command, folder, cache, network, toolchain_ids)

        async with AsyncExitStack() as opened:
            await cache.run_commands(run)

    async def _run(
        self,
        job: Job,
        plan: detect.BuildPlan,
        command: detect.BuildCommand,
        folder: Path,
        cache: CacheSession,
        network: Network,
        toolchain_ids: list[str],
    ) -> None:
        job.say(f"$ {command.text}")
        source, home = folder / "app", folder / "home"
        variables = {**_BUILD_VARIABLES, **cache.environment, **plan.environment, **job.variables}
        launch = self._sandbox.launch(command.text, source, home, variables, toolchain_ids)
        enforcer = Enforcer(Limits.for_build(self._settings), [source, home], cache.extra_bytes)
        with launch.opened() as (arguments, pass_fds):
            code = await run_limited(job, enforcer, network.wrap(arguments), launch.environment, source, pass_fds)
        if code and command.missing_if_fails:
            raise PlatformFailed(
                f"This app needs {command.missing_if_fails}, which the platform lacks. Ask its operator for it."
            )
        if code:
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = job.output.mask(command.text)[:200]
            advice = (
                health_rules.COMMAND_NOT_FOUND_ADVICE
                if code == 127
                else command.advice or "Read its output in the log, fix it and publish again."
            )
            raise BuildFailed(f"`{shown}` ended with {how}. {advice}")
