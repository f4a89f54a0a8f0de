"""Decides how an instance is run: its command or container, its environment, its network and its limits."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from shiponce.orchestrator.disk import sealing
from shiponce.orchestrator.limits.spec import Limits
from shiponce.orchestrator.local import keeper, web_files
from shiponce.orchestrator.local.app_toolchains import AppToolchains
from shiponce.orchestrator.local.images import Images, fetch_podman
from shiponce.orchestrator.local.instances import Instance, InstanceFiles, ServerRecipe
from shiponce.orchestrator.local.network import app_port
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.local.workspace import Workspace
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.v1.deployment_pb2 import Variable


class RunSpecs:
    """Makes the RunSpec that each instance's keeper is given."""

    def __init__(
        self, settings: OrchestratorSettings, sandbox: Sandbox, networks: Networks, files: InstanceFiles, caddy: Path
    ) -> None:
        self._settings, self._sandbox, self._networks = settings, sandbox, networks
        self._files, self._caddy = files, caddy
        self._apps = settings.data_dir.resolve() / "apps"

    async def restore_programs(self, recipe: ServerRecipe) -> None:
        """Fetches what a server runs on, if it is gone. That can be slow, so hold no lock meanwhile."""
        if recipe.is_container:
            await in_thread(fetch_podman)
        else:
            await AppToolchains(self._settings, self._sandbox).restore(recipe.toolchains)

    def make(self, instance: Instance, live: Instance | None) -> tuple[keeper.RunSpec, list[str]]:
        """Returns the spec, and what the deployment's log should say about it. This method blocks.

        `live` is the app's live instance, if it has one.
        """
        is_site = web_files.has_own_caddy(self._artifact_folder(instance))
        given = [] if is_site else sealing.unseal(instance.sealed_variables, self._settings)
        variables = {variable.name: variable.value for variable in given}
        network, notes = self._networks.plan_server(instance, variables, self._expects_a_known_port(instance, live))
        spec, notes_on_data = self._without_network(instance, given)
        return replace(spec, network=network), notes + notes_on_data

    def workspace(self, instance: Instance) -> Workspace:
        preview_name = instance.slug if instance.is_preview else ""
        return Workspace.of(self._apps / instance.app_folder, instance.artifact, instance.recipe, preview_name)

    def _expects_a_known_port(self, instance: Instance, live: Instance | None) -> bool:
        """Whether the server is likely to listen on $PORT or an exposed port, even if it opens another one first."""
        if not live:
            return bool(instance.recipe.exposed_ports)
        seen = app_port.Seen.read(self._files.folder(live))
        return not seen or seen.port in (self._networks.given_port(live), *live.recipe.exposed_ports)

    def _without_network(self, instance: Instance, given: list[Variable]) -> tuple[keeper.RunSpec, list[str]]:
        own = {variable.name: variable.value for variable in given}
        variables = {"HOST": "127.0.0.1", **own, "PORT": str(self._networks.given_port(instance))}
        masked = {variable.name for variable in given if not variable.unmasked} - {"PORT"}
        unmasked = [name for name in variables if name not in masked]
        spec = partial(keeper.RunSpec, stop_seconds=self._settings.stop_seconds, variables=variables, unmasked=unmasked)
        if web_files.has_own_caddy(artifact := self._artifact_folder(instance)):
            caddy = web_files.own_caddy(self._caddy, self._files.folder(instance), instance.port)
            limits = replace(Limits.for_app(self._settings, has_limits=True), disk_bytes=0)  # It writes no files.
            return spec(str(artifact), launch=caddy, limits=limits), []
        recipe, workspace = instance.recipe, self.workspace(instance)
        data_root = str(workspace.data.root) if recipe.data else ""
        if recipe.is_container:
            images = Images(self._apps / instance.app_folder, self._settings, recipe.is_preview_image)
            container = images.container(instance.artifact)
            on_data = Limits.for_container(self._settings, has_data=True) if recipe.data else None
            return spec(
                str(workspace.build), container=workspace.with_data(container), limits=on_data, data_root=data_root
            ), []
        launch, notes = workspace.launch(self._sandbox, recipe.start, variables)
        limits = Limits.for_app(self._settings, recipe.has_limits)
        return spec(str(workspace.build / "app"), launch=launch, limits=limits, data_root=data_root), notes

    def _artifact_folder(self, instance: Instance) -> Path:
        return self._apps / instance.app_folder / "artifacts" / instance.artifact
