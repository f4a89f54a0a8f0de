"""Writes the spec of each network: a build's, a release step's or a server's."""

import ipaddress
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed, ReleaseStepCutOff, ReleaseStepFailed
from shiponce.orchestrator.local import podman
from shiponce.orchestrator.local.instances import Instance
from shiponce.orchestrator.local.network import firewall, loopback, named_ports
from shiponce.orchestrator.local.network.namespace import Network
from shiponce.orchestrator.local.network.spec import Inbound, NetworkSpec
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread


class NetworkPlan(NamedTuple):
    """One network, or None for the host's, and the lines about it for the deployment's log."""

    spec: NetworkSpec | None
    notes: list[str]


class Networks:
    """The rules for one data folder's networks. Its `plan` methods block."""

    def __init__(self, settings: OrchestratorSettings, programs: dict[str, str] | None = None) -> None:
        """Without the `programs` that make networks, every build and app gets the host's."""
        self._settings, self._programs = settings, programs
        # The ports of the host's loopback that the operator has opened.
        self.listed_ports = {*settings.host_ports, *named_ports.in_index_settings()} if programs else set()

    def given_port(self, instance: Instance) -> int:
        """Returns the value of a server's $PORT."""
        return instance.recipe.port if self._programs and instance.recipe.port else instance.port

    def plan_server(self, instance: Instance, variables: Mapping[str, str], guess_late: bool = False) -> NetworkPlan:
        """With `guess_late`, most of the health deadline is spent waiting for $PORT or an exposed port."""
        recipe = instance.recipe
        if not self._programs and recipe.port:
            return NetworkPlan(None, ["`port` in shiponce.toml is not used, as apps here share the host's network."])
        seconds = 0.75 * self._settings.health_timeout_seconds if guess_late else 0
        inbound = Inbound(instance.port, self.given_port(instance), bool(recipe.port), recipe.exposed_ports, seconds)
        plan = self.plan(variables, inbound, is_container=recipe.is_container)
        if plan.spec and plan.spec.host_ports:
            ports = ", ".join(map(str, plan.spec.host_ports))
            plan.notes.append(f"These ports of localhost lead to the host, so the app cannot listen on them: {ports}")
        return plan

    def plan(
        self,
        variables: Mapping[str, str],
        inbound: Inbound | None = None,
        is_container: bool = False,
        is_build: bool = True,
    ) -> NetworkPlan:
        if not self._programs:
            return NetworkPlan(None, [])
        listed, apps_own = self.listed_ports, set[int]()
        if inbound:
            # EXPOSE gives way to a listed port, because a base image may have it for a server that never runs.
            apps_own = {inbound.given_port, *(set(inbound.exposed_ports) - listed)}
        elif is_container and is_build:
            listed = listed | named_ports.in_registry_settings()
        access = loopback.decide(self._settings, listed, variables, apps_own)
        resolvers = _resolvers()
        on_loopback = [address for address in resolvers if ipaddress.ip_address(address).is_loopback]
        rules = firewall.rules(self._settings, resolvers) if "nft" in self._programs else ""
        is_rootless = is_container and os.geteuid() != 0
        prefix = [*podman.start_of_command(podman.program()), "unshare"] if is_rootless else []
        return NetworkPlan(NetworkSpec(self._programs, access.ports, on_loopback, rules, prefix, inbound), access.notes)

    @asynccontextmanager
    async def for_build(self, job: Job, dockerfile: str | None = None) -> AsyncIterator[Network]:
        """Runs a network until the block ends, for a build's shell commands or for the text of its Dockerfile."""
        # podman fetches base images from inside the network, so FROM can name a closed port just as a variable can.
        base_images = re.findall(r"(?im)^[ \t]*FROM[ \t](.*)", dockerfile or "")
        variables = {**job.variables, "The Dockerfile's FROM": " ".join(base_images)}
        plan = await in_thread(self.plan, variables, None, dockerfile is not None)
        async with _running(job, plan, "The build") as network:
            yield network

    @asynccontextmanager
    async def for_release_step(self, job: Job, is_container: bool) -> AsyncIterator[Network]:
        """The step can reach whatever the app's server can, and nothing can reach the step."""
        plan = await in_thread(self.plan, job.variables, None, is_container, is_build=False)
        async with _running(job, plan, "The release step") as network:
            yield network


@asynccontextmanager
async def _running(job: Job, plan: NetworkPlan, whose: str) -> AsyncIterator[Network]:
    for note in plan.notes:
        job.say(note)
    network = Network(plan.spec)
    try:
        try:
            await in_thread(network.start)
        except OSError as error:
            raise PlatformFailed(f"{whose}'s network could not be started: {error}. Publish again.") from error
        yield network
    except (BuildFailed, ReleaseStepFailed) as failure:
        if not network.has_failed():
            raise
        if isinstance(failure, ReleaseStepFailed):
            raise ReleaseStepCutOff(
                f"{whose}'s network failed, so the step may be half done. Have a person check the app's data before "
                "publishing or promoting again."
            ) from failure
        raise PlatformFailed(f"{whose}'s network failed. The app is not at fault: publish again.") from failure
    finally:
        await in_thread(network.stop)


def _resolvers() -> list[str]:
    """Returns the addresses of the host's DNS resolvers."""
    text, found = "", []
    with suppress(OSError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
    for address in re.findall(r"(?m)^nameserver[ \t]+([0-9A-Fa-f.:]+)", text):
        with suppress(ValueError):
            found.append(str(ipaddress.ip_address(address)))
    return list(dict.fromkeys(found)) or ["127.0.0.1"]  # With none named, the C library asks this one.
