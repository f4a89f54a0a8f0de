"""The methods of both clients, each written once. `transport.py` explains how `Client` runs them without a loop."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal

from shiponce.client import following, uploading
from shiponce.client.data_methods import DataMethods
from shiponce.client.domain_methods import DomainMethods
from shiponce.client.enums import enum_value
from shiponce.client.errors import ConfigurationError
from shiponce.client.following import OnEvents
from shiponce.client.operator_methods import OperatorMethods
from shiponce.client.preview_methods import PreviewMethods
from shiponce.client.publishing import OnConflict, publish_or_preview
from shiponce.client.results import Outcome, Result, Upload
from shiponce.client.retrying import call_with_retries
from shiponce.client.starting import start_deployment
from shiponce.client.transport import Transport
from shiponce.client.uploading import Files, OnProgress
from shiponce.v1 import deployment_pb2
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import AppHealth, Deployment, Source, Variable

_SCOPES = {"watch": pb.SCOPE_WATCH, "publish": pb.SCOPE_PUBLISH}


class SharedMethods(OperatorMethods, PreviewMethods, DomainMethods, DataMethods):
    """Every client method that returns one value. `AsyncClient` inherits them, and `Client` wraps them."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def upload(self, files: Files, *, on_progress: OnProgress | None = None) -> Source:
        """Stores a folder, .tar.gz or .zip, and returns the `Source` to publish.

        The same files always give the same digest.
        """
        return (await uploading.upload(self._transport, files, on_progress)).source

    async def upload_with_tree_digest(self, files: Files, *, on_progress: OnProgress | None = None) -> Upload:
        """Like `upload`, but `same_files` can compare the result with a deployment that another program packed."""
        return await uploading.upload(self._transport, files, on_progress)

    async def publish(
        self,
        project_id: str,
        source: Files | Source,
        *,
        slug: str = "",
        default_slug: str = "",
        on_conflict: OnConflict = "reject",
        labels: Mapping[str, str] | None = None,
        keep_labels: bool = False,
        no_cache: bool = False,
        request_id: str = "",
        requested_by: str = "",
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Publishes a folder, an archive, an uploaded `Source` or `Source(reference=...)`.

        It returns without waiting for the build: pass the result to `follow` to wait. `slug` sets the name in the app's
        link, and an empty one keeps the current name. `default_slug` is used only if the app has no slug yet.
        `labels` replace the app's labels, so giving none clears them. Pass `keep_labels` instead to leave them.
        With `no_cache`, the build uses nothing from the app's earlier builds.
        """
        return await publish_or_preview(
            self._transport,
            project_id,
            source,
            is_preview=False,
            slug=slug,
            default_slug=default_slug,
            on_conflict=on_conflict,
            labels=labels,
            keep_labels=keep_labels,
            no_cache=no_cache,
            request_id=request_id,
            requested_by=requested_by,
            on_progress=on_progress,
        )

    async def rollback(
        self,
        project_id: str,
        deployment_id: str = "",
        *,
        current_variables: bool = False,
        force: bool = False,
        reason: str = "",
        request_id: str = "",
        requested_by: str = "",
    ) -> Result:
        """Serves a retained release again, without building.

        It is the release of `deployment_id` or, by default, the one before the live release. It gets the variables
        that it had, unless you pass `current_variables`. With `force`, which needs the service token, it cancels
        whatever builds or waits, and no other caller can displace it.
        """
        request = pb.RollbackAppRequest(
            project_id=project_id,
            deployment_id=deployment_id,
            current_variables=current_variables,
            reason=reason,
            request_id=request_id,
            requested_by=requested_by,
        )
        method = "RollbackAppWithCurrentVariables" if current_variables else "RollbackApp"
        method = "ForceRollbackApp" if force else method
        return await start_deployment(self._transport, method, request, deployment_pb2.OPERATION_ROLLBACK)

    async def rename(self, project_id: str, slug: str, *, request_id: str = "", requested_by: str = "") -> Result:
        """Moves the live release to another slug."""
        request = pb.RenameAppRequest(
            project_id=project_id, slug=slug, request_id=request_id, requested_by=requested_by
        )
        return await start_deployment(self._transport, "RenameApp", request, deployment_pb2.OPERATION_RENAME)

    async def delete(
        self, project_id: str, *, purge: bool = False, reason: str = "", request_id: str = "", requested_by: str = ""
    ) -> Result:
        """Takes the app offline, frees its slug and domains, and deletes its variables and previews.

        Its data can be exported for as long as `get_data` says. `purge` erases the data at once. It also ends the
        project's tokens and keys, and erases its logs, history and sources.
        """
        method, request_type = ("PurgeApp", pb.PurgeAppRequest) if purge else ("DeleteApp", pb.DeleteAppRequest)
        request = request_type(project_id=project_id, reason=reason, request_id=request_id, requested_by=requested_by)
        return await start_deployment(self._transport, method, request, deployment_pb2.OPERATION_DELETE)

    async def suspend(
        self, project_id: str, *, reason: str = "", request_id: str = "", requested_by: str = ""
    ) -> Result:
        """Takes the app offline, and refuses changes to it until `resume`. It keeps its slug and its releases."""
        request = pb.SuspendAppRequest(
            project_id=project_id, reason=reason, request_id=request_id, requested_by=requested_by
        )
        return await start_deployment(self._transport, "SuspendApp", request, deployment_pb2.OPERATION_SUSPEND)

    async def resume(
        self, project_id: str, *, reason: str = "", request_id: str = "", requested_by: str = ""
    ) -> Result:
        """Ends a suspension, and serves the live release again without building."""
        request = pb.ResumeAppRequest(
            project_id=project_id, reason=reason, request_id=request_id, requested_by=requested_by
        )
        return await start_deployment(self._transport, "ResumeApp", request, deployment_pb2.OPERATION_RESUME)

    async def follow(
        self, result: Result | str, *, on_events: OnEvents | None = None, timeout: float | None = None
    ) -> Outcome:
        """Waits for a deployment to end, given a result or a deployment id. If it is replaced, waits for that one too.

        `on_events` is called with each batch of a log, and with that log's deployment as it was first seen. After
        `timeout` seconds this raises TimeoutError, and the deployment keeps running.
        """
        return await following.follow(self._transport, result, on_events, timeout)

    async def cancel(self, deployment_id: str) -> Deployment:
        """Cancels a deployment. Raises FailedPrecondition if it has begun to release."""
        request = pb.CancelDeploymentRequest(deployment_id=deployment_id)
        response: pb.CancelDeploymentResponse = await call_with_retries(self._transport, "CancelDeployment", request)
        return response.deployment

    async def register(self, project_id: str, slug: str, url: str) -> pb.App:
        """Records an app that is already online, without deploying it."""
        request = pb.RegisterAppRequest(project_id=project_id, slug=slug, url=url)
        response: pb.RegisterAppResponse = await call_with_retries(self._transport, "RegisterApp", request)
        return response.app

    async def update_variables(
        self,
        project_id: str,
        values: Mapping[str, str] | None = None,
        *,
        unset: Iterable[str] = (),
        unmasked: bool = False,
        for_previews: bool = False,
    ) -> list[Variable]:
        """Sets and unsets variables for later publishes. Returns all of the app's variables, without their values.

        Pass `unmasked` if the values are not secret and may appear in logs. Previews get those, and the secrets that
        were last set with `for_previews`.
        """
        values = values or {}
        variables = [
            Variable(name=name, value=value, unmasked=unmasked, for_previews=for_previews)
            for name, value in values.items()
        ]
        names_to_unset = [unset] if isinstance(unset, str) else unset
        request = pb.UpdateVariablesRequest(project_id=project_id, set=variables, unset=names_to_unset)
        response = await call_with_retries(self._transport, "UpdateVariables", request)
        kept_from_previews = {each.name for each in response.variables if not (each.for_previews or each.unmasked)}
        if for_previews and kept_from_previews & values.keys():
            raise ConfigurationError(
                "The variables are set, but the server is too old to mark them for previews. "
                "Upgrade it, and then set them again."
            )
        return list(response.variables)

    async def create_token(
        self, project_id: str, scope: Literal["watch", "publish"], *, ttl_seconds: float | None = None
    ) -> pb.CreateTokenResponse:
        """Creates a token for one project, which lasts 15 minutes by default. The client needs the service token."""
        request = pb.CreateTokenRequest(project_id=project_id, scope=enum_value("scope", scope, _SCOPES))
        if ttl_seconds is not None:
            request.ttl.FromTimedelta(timedelta(seconds=ttl_seconds))
        response: pb.CreateTokenResponse = await call_with_retries(self._transport, "CreateToken", request)
        return response

    async def get_app(self, project_id: str) -> pb.App:
        """Returns the app, with the ids of its live, running and waiting deployments."""
        request = pb.GetAppRequest(project_id=project_id)
        response: pb.GetAppResponse = await call_with_retries(self._transport, "GetApp", request)
        return response.app

    async def get_health(self, project_id: str) -> AppHealth | None:
        """Returns how the app's live release is doing, or None if it has none or the platform does not report that."""
        request = pb.GetAppRequest(project_id=project_id, include_health=True)
        response: pb.GetAppResponse = await call_with_retries(self._transport, "GetApp", request)
        return response.health if response.HasField("health") else None

    async def get_deployment(self, deployment_id: str) -> Deployment:
        """Returns a snapshot of a deployment."""
        request = pb.GetDeploymentRequest(deployment_id=deployment_id)
        response: pb.GetDeploymentResponse = await call_with_retries(self._transport, "GetDeployment", request)
        return response.deployment

    async def get_output(self, project_id: str, *, max_lines: int = 0) -> list[str]:
        """Returns the last lines that the running app printed, oldest first."""
        return await self.get_collected_output(project_id, max_lines=max_lines) or []

    async def get_collected_output(self, project_id: str, *, max_lines: int = 0) -> list[str] | None:
        """Like `get_output`, but returns None if the platform does not collect what apps print."""
        request = pb.GetAppOutputRequest(project_id=project_id, max_lines=max_lines)
        response = await call_with_retries(self._transport, "GetAppOutput", request)
        return None if response.not_collected else [line.text for line in response.lines]

    async def list_apps(self, *, page_size: int = 0, page_token: str = "") -> pb.ListAppsResponse:
        """Returns one page of apps, ordered by project id."""
        request = pb.ListAppsRequest(page_size=page_size, page_token=page_token)
        response: pb.ListAppsResponse = await call_with_retries(self._transport, "ListApps", request)
        return response

    async def list_deployments(
        self, project_id: str, *, page_size: int = 0, page_token: str = ""
    ) -> pb.ListDeploymentsResponse:
        """Returns one page of an app's deployments, newest first."""
        request = pb.ListDeploymentsRequest(project_id=project_id, page_size=page_size, page_token=page_token)
        response: pb.ListDeploymentsResponse = await call_with_retries(self._transport, "ListDeployments", request)
        return response

    async def list_variables(self, project_id: str) -> list[Variable]:
        """Returns an app's variables, ordered by name and without their values."""
        request = pb.ListVariablesRequest(project_id=project_id)
        response = await call_with_retries(self._transport, "ListVariables", request)
        return list(response.variables)
