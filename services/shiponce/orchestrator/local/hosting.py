"""How this host builds, releases and removes an app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from shiponce.client.connection import split_address
from shiponce.orchestrator import plan
from shiponce.orchestrator.disk import Hosting, Job, files
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.local import site
from shiponce.orchestrator.local.gateway import Gateway
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError


@asynccontextmanager
async def open_hosting(settings: OrchestratorSettings) -> AsyncIterator[Hosting]:
    sandbox = await in_thread(Sandbox, settings)
    gateway = await in_thread(Gateway, settings)
    routes = await in_thread(Routes, gateway.folder)
    await gateway.ensure_running()
    watching = asyncio.create_task(gateway.keep_running(), name="gateway")
    try:
        yield LocalHosting(settings, sandbox, gateway, routes)
    finally:
        watching.cancel()
        await asyncio.wait([watching])


class LocalHosting(Hosting):
    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox, gateway: Gateway, routes: Routes) -> None:
        self._settings, self._sandbox, self._gateway, self._routes = settings, sandbox, gateway, routes

    async def build(self, job: Job) -> None:
        if job.source.reference:
            raise BuildFailed("This platform builds uploaded sources, not references. Publish a folder or an archive.")
        source, home = job.folder / "app", job.folder / "home"
        job.say("Unpacking the source")
        await job.unpack(source)
        found = await in_thread(plan.detect, source)
        if not isinstance(found, plan.Site):
            kind = "a server" if isinstance(found, plan.Process) else "a Dockerfile app"
            raise PlatformFailed(
                f"This source is {kind}, and this platform hosts only static sites. If it builds one, add a "
                'shiponce.toml with build = "…" and output = "…".'
            )
        for command in found.build:
            await self._run(job, command, source, home)
        for note in await in_thread(site.extract, source, found.outputs, job.folder / "site"):
            job.say(note)
        await in_thread(files.delete, source)
        await in_thread(files.delete, home)

    async def _run(self, job: Job, command: plan.Command, source: Path, home: Path) -> None:
        if command.needs and not await in_thread(self._sandbox.has, command.needs):
            raise PlatformFailed(f"This app needs {command.needs}, which the platform lacks. Ask its operator for it.")
        job.say(f"$ {command.text}")
        await in_thread(home.mkdir, exist_ok=True)
        with self._sandbox.launch(command.text, source, home, {"CI": "true", **job.variables}) as launch:
            code = await job.run(launch.command, launch.environment, source, launch.pass_fds)
        if code:
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = job.output.mask(command.text)[:200]
            raise BuildFailed(f"`{shown}` ended with {how}. Read its output in the log, fix it and publish again.")

    async def prepare(self, job: Job) -> None:
        if not await in_thread((job.folder / "site").is_dir):
            raise PlatformFailed("This artifact's files are gone from the platform. Publish its source again.")
        try:
            await self._gateway.ensure_running()
        except SetupError as error:
            raise PlatformFailed("The gateway cannot start. Tell the platform's operator, then try again.") from error

    async def release(self, job: Job) -> str:
        await in_thread(self._routes.serve_site, job.project_id, job.slug, job.folder / "site", job.old_slugs)
        url = self._url(job.slug)
        job.say(f"Serving at {url}")
        return url

    async def remove(self, job: Job) -> None:
        await in_thread(self._routes.drop, job.project_id, {job.slug, *job.old_slugs} - {""})

    def _url(self, slug: str) -> str:
        if self._settings.app_url:
            return self._settings.app_url.replace("{slug}", slug)
        _, port = split_address(self._settings.gateway_address)
        return f"http://{slug}.{self._settings.app_domain}" + ("" if port == 80 else f":{port}")
