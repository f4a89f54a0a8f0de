"""Waits until a new instance answers HTTP requests, or explains why it does not."""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil

from shiponce.orchestrator import health_rules, host_name
from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import AppLimitExceeded, PlatformFailed, Unhealthy
from shiponce.orchestrator.local import addresses, keeper, listener, podman, ports
from shiponce.orchestrator.local.instances import Instance
from shiponce.orchestrator.local.network import app_port
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread

_PORT_TAKEN = "Another program took this release's port. Nothing is wrong with the app: try again."


async def wait_until_healthy(instance: Instance, folder: Path, settings: OrchestratorSettings) -> None:
    """Returns once the instance is healthy. Raises Unhealthy or PlatformFailed if it exits or times out first."""
    path, host = instance.recipe.health_path, addresses.host_of(instance.slug, settings)
    seconds = settings.health_timeout_seconds
    deadline, status = time.monotonic() + seconds, None
    # The requests are plain HTTP, so verify=False only saves the time that loading the certificates would take.
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=None, headers={"host": host}) as client:
        while not (ended := keeper.Exit.read(folder)) and time.monotonic() < deadline:
            request_seconds = min(deadline - time.monotonic(), 10)
            status = await _status_of(client, instance.health_url, folder, request_seconds) or status
            if status == 400:
                await _require_accepted(client, instance, host)
            if health_rules.is_healthy(status, path):
                if app_port.Seen.read(folder):  # The app's own network holds the port, so the answer is the app's.
                    return
                # The answer counts only if it came from this app, and not from another program on the same port.
                listening = await in_thread(_listening_addresses, instance, folder)
                if listening is None or instance.port in (port for _, port in listening):
                    return
                if not ports.is_free(instance.port):
                    raise PlatformFailed(_PORT_TAKEN)
                status = None  # The app answered and then exited.
            await asyncio.sleep(0.25 if status else 0.05)
    if ended and ended.exceeded_limit:
        raise AppLimitExceeded(f"The app {ended}.")
    if ended and ended.code is None:
        raise PlatformFailed("The platform could not start the app. Try again; if it happens again, tell its operator.")
    if ended:
        raise Unhealthy(f"The app {ended} before it answered. {health_rules.explain_exit(ended.code or 0)}")
    if not (folder / "pid").exists():
        raise PlatformFailed(f"The platform did not start the app within {seconds:g} seconds. Try again.")
    if not status and (seen := app_port.Seen.read(folder)):
        cause = app_port.explain_silence(seen, instance.recipe.port, path or "/")
    else:
        cause = _explain_unhealthy(instance, status, await in_thread(_listening_addresses, instance, folder))
    raise Unhealthy(f"The app was not healthy within {seconds:g} seconds. {cause}")


async def _require_accepted(client: httpx2.AsyncClient, instance: Instance, host: str) -> None:
    try:
        await host_name.require_accepted(client, instance.origin, instance.recipe.health_path or "/", host)
    except Unhealthy:
        if not instance.is_preview:
            raise
        raise Unhealthy(
            "The app rejects the preview's host name, and answers every request with status 400. Each preview has a "
            f'new name, so add "{host.removeprefix(instance.slug)}" to ALLOWED_HOSTS in Django\'s settings, and '
            "preview again. Other frameworks call that list the trusted hosts."
        ) from None


async def check_domains(job: Job, instance: Instance) -> None:
    """Raises Unhealthy if a new release rejects one of the app's custom domains.

    A rollback or a rename only gets a warning, since the release may be older than the domain and cannot be changed.
    """
    if not job.domains:
        return
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=None) as client:
        answers = await asyncio.gather(*(host_name.get(client, instance.health_url, host) for host in job.domains))
        for host in [host for host, (status, _) in zip(job.domains, answers, strict=True) if status == 400]:
            try:
                await _require_accepted(client, instance, host)
            except Unhealthy as failure:
                message = f"{failure} Keep the names that the list has now."
                if job.runs_release_step:
                    raise Unhealthy(message) from None
                job.say(message)


async def _status_of(client: httpx2.AsyncClient, url: str, folder: Path, seconds: float) -> int | None:
    """Returns the status of one answer, or None if none comes in time or the app exits first."""
    status = None

    async def ask() -> None:
        nonlocal status
        with suppress(httpx2.HTTPError, TimeoutError):
            async with asyncio.timeout(seconds), client.stream("GET", url) as response:
                status = response.status_code
                # The whole body is read, because disconnecting early would put an error in the app's output.
                async for _ in response.aiter_raw():
                    pass

    async with asyncio.TaskGroup() as tasks:
        asking = tasks.create_task(ask())
        # An app's own network keeps a connection waiting while the app is down, so an exit does not end the request.
        while not asking.done() and not keeper.Exit.read(folder):
            await asyncio.wait([asking], timeout=0.05)
        asking.cancel()
    return status


def _explain_unhealthy(instance: Instance, status: int | None, listening: set[tuple[str, int]] | None) -> str:
    path = instance.recipe.health_path
    if status:
        return health_rules.explain_status(status, path)
    advice = f"Make it listen on 127.0.0.1 or 0.0.0.0, at the port in $PORT ({instance.port} this time)."
    if not listening:
        return f"It does not seem to listen on any port. {advice}"
    if any(port == instance.port and re.fullmatch(r"(::ffff:)?127.0.0.1|0.0.0.0|::", ip) for ip, port in listening):
        return f"It listens on $PORT, but does not answer {path or '/'}. Check that it speaks plain HTTP."
    places = ", ".join(f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}" for ip, port in sorted(listening)[:5])
    return f"It listens on {places}. {advice}"


def _listening_addresses(instance: Instance, folder: Path) -> set[tuple[str, int]] | None:
    """Returns the addresses on which the app's processes listen, or None if the system denies access to them."""
    pid_file = podman.Podman(instance.id).pid_file if instance.recipe.is_container else folder / "pid"
    found: set[tuple[str, int]] = set()
    try:
        first = psutil.Process(int(pid_file.read_text()))
        for process in [first, *first.children(recursive=True)]:
            found |= listener.addresses_of(process)
    except psutil.AccessDenied:
        return None
    except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
        pass
    return found
