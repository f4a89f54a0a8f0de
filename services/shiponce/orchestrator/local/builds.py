"""Builds any kind of source, and deletes what no artifact or instance needs any more.

A server's files and image are kept outside its artifact's folder, which retention may delete while it still drains.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from shiponce.orchestrator import plan
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.local import health, site
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.instances import RECIPE, Recipe
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread


def folder_of(app_folder: Path, artifact: str) -> Path:
    """Has `app` and `home` for a process. For a container it is empty, and stands for the image."""
    return app_folder / "builds" / artifact


def _lacking(what: str) -> PlatformFailed:
    return PlatformFailed(f"This app needs {what}, which the platform lacks. Ask its operator for it.")


class Builds:
    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox) -> None:
        self._settings, self._sandbox = settings, sandbox
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._building: set[Path] = set()

    async def build(self, job: Job) -> None:
        if job.source.reference:
            raise BuildFailed("This platform builds uploaded sources, not references. Publish a folder or an archive.")
        async with self._locks[job.app_folder]:  # Lets a clean-up finish.
            self._building.add(job.app_folder)
        try:
            await self._build(job, folder_of(job.app_folder, job.artifact))
        finally:
            self._building.discard(job.app_folder)

    async def _build(self, job: Job, folder: Path) -> None:
        source, home = folder / "app", folder / "home"
        await in_thread(home.mkdir, parents=True)
        job.say("Unpacking the source")
        await job.unpack(source)
        found = await in_thread(plan.detect, source)
        for command in found.build:
            await self._run(job, command, source, home)
        if isinstance(found, plan.Site):
            for note in await in_thread(site.extract, source, found.outputs, job.folder / "site"):
                job.say(note)
            await in_thread(files.delete, folder)
            return
        if isinstance(found, plan.Container):
            await Images(job.app_folder, self._settings).build(job, source, found.dockerfile)
            recipe, unwanted = Recipe(health_path=found.health_path), [source, home]
        else:
            recipe, unwanted = Recipe(start=found.start, health_path=found.health_path), [home / ".npm"]
        for path in unwanted:
            await in_thread(files.delete, path)
        await in_thread(files.write_durably, job.folder / RECIPE, recipe.model_dump_json().encode())

    async def _run(self, job: Job, command: plan.Command, source: Path, home: Path) -> None:
        if command.needs and not await in_thread(self._sandbox.has, command.needs):
            raise _lacking(command.needs)
        job.say(f"$ {command.text}")
        launch = self._sandbox.launch(command.text, source, home, {"CI": "true", **job.variables})
        with launch.opened() as (arguments, pass_fds):
            code = await job.run(arguments, launch.environment, source, pass_fds)
        if code and command.lack:
            raise _lacking(command.lack)
        if code:
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = job.output.mask(command.text)[:200]
            cure = health.NOT_FOUND if code == 127 else "Read its output in the log, fix it and publish again."
            raise BuildFailed(f"`{shown}` ended with {how}. {cure}")

    async def collect(self, app_folder: Path, running: Callable[[], set[str]], removed: bool = False) -> None:
        """`running` gives the artifacts that have an instance. During a build, it is left to the next time."""
        async with self._locks[app_folder]:
            if app_folder not in self._building:
                await in_thread(self._collect, app_folder, running(), removed)

    def _collect(self, app_folder: Path, running: set[str], removed: bool) -> None:
        built = set(files.names_in(app_folder / "builds"))
        kept = built & (running if removed else {*running, *files.names_in(app_folder / "artifacts")})
        images = Images(app_folder, self._settings)
        if images.folder.exists() and (removed or built != kept):
            if kept:
                images.keep_only(kept)
            elif removed or not images.is_only_a_cache():
                images.delete()
        for artifact in built - kept:
            files.delete(folder_of(app_folder, artifact))
