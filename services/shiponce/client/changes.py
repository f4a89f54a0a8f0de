"""Operations that change an app."""

import uuid
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal, TypeVar

from shiponce.client.errors import InvalidArgument, Refused, Unavailable
from shiponce.client.results import AlreadyPublishing, Result, Started
from shiponce.client.steps import Steps, call
from shiponce.client.target import Target
from shiponce.client.uploading import Files, OnProgress, upload
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import Deployment, Source, Variable

T = TypeVar("T")
OnConflict = Literal["reject", "queue", "replace"]

_POLICIES = {
    "reject": pb.CONFLICT_POLICY_REJECT,
    "queue": pb.CONFLICT_POLICY_QUEUE,
    "replace": pb.CONFLICT_POLICY_REPLACE,
}
_SCOPES = {"watch": pb.SCOPE_WATCH, "publish": pb.SCOPE_PUBLISH}


def publish(
    target: Target,
    project_id: str,
    source: Files | Source,
    *,
    slug: str = "",
    default_slug: str = "",
    on_conflict: OnConflict = "reject",
    labels: Mapping[str, str] | None = None,
    request_id: str = "",
    requested_by: str = "",
    on_progress: OnProgress | None = None,
) -> Steps[Result]:
    """Publishes a folder, an archive, an uploaded `Source` or `Source(reference=...)`, and does not wait for the build.

    `slug` sets the app's link name, and empty keeps it. `default_slug` is used only if the app has none yet.
    """
    request = pb.PublishRequest(
        project_id=project_id,
        slug=slug,
        on_conflict=_choose("on_conflict", on_conflict, _POLICIES),
        labels=labels,
        request_id=request_id,
        requested_by=requested_by,
    )
    if not isinstance(source, Source):
        source = yield from upload(target, source, on_progress=on_progress)
    request.source.CopyFrom(source)
    try:
        return (yield from _start(target, "Publish", request))
    except InvalidArgument as error:
        # A repeat of a first publish is refused for its request id: that was recorded with the default slug.
        if slug or not default_slug or error.field not in ("slug", "request_id"):
            raise
    request.slug = default_slug
    return (yield from _start(target, "Publish", request))


def rollback(
    target: Target, project_id: str, deployment_id: str = "", *, request_id: str = "", requested_by: str = ""
) -> Steps[Result]:
    """Serves a retained release again without building: that of `deployment_id`, or the one before the live one."""
    request = pb.RollbackAppRequest(
        project_id=project_id, deployment_id=deployment_id, request_id=request_id, requested_by=requested_by
    )
    return _start(target, "RollbackApp", request)


def rename(
    target: Target, project_id: str, slug: str, *, request_id: str = "", requested_by: str = ""
) -> Steps[Result]:
    """Moves the live release to another slug."""
    request = pb.RenameAppRequest(project_id=project_id, slug=slug, request_id=request_id, requested_by=requested_by)
    return _start(target, "RenameApp", request)


def delete(target: Target, project_id: str, *, request_id: str = "", requested_by: str = "") -> Steps[Result]:
    """Takes the app offline, frees its slug and forgets its variables."""
    request = pb.DeleteAppRequest(project_id=project_id, request_id=request_id, requested_by=requested_by)
    return _start(target, "DeleteApp", request)


def cancel(target: Target, deployment_id: str) -> Steps[Deployment]:
    """Cancels a deployment. Raises FailedPrecondition once it has begun to release."""
    request = pb.CancelDeploymentRequest(deployment_id=deployment_id)
    response: pb.CancelDeploymentResponse = yield from call(target, "CancelDeployment", request)
    return response.deployment


def register(target: Target, project_id: str, slug: str, url: str) -> Steps[pb.App]:
    """Records an app that is online already, without deploying it."""
    request = pb.RegisterAppRequest(project_id=project_id, slug=slug, url=url)
    response: pb.RegisterAppResponse = yield from call(target, "RegisterApp", request)
    return response.app


def update_variables(
    target: Target,
    project_id: str,
    values: Mapping[str, str] | None = None,
    *,
    unset: Iterable[str] = (),
    unmasked: bool = False,
) -> Steps[list[Variable]]:
    """Sets and unsets variables for later publishes, and returns all of them without their values.

    With `unmasked`, these values are no secrets, and may appear in logs.
    """
    variables = [Variable(name=name, value=value, unmasked=unmasked) for name, value in (values or {}).items()]
    names = [unset] if isinstance(unset, str) else unset
    request = pb.UpdateVariablesRequest(project_id=project_id, set=variables, unset=names)
    response = yield from call(target, "UpdateVariables", request)
    return list(response.variables)


def create_token(
    target: Target, project_id: str, scope: Literal["watch", "publish"], *, ttl_seconds: float | None = None
) -> Steps[pb.CreateTokenResponse]:
    """Mints a token for one project, for 15 minutes unless told otherwise. It needs the service token."""
    request = pb.CreateTokenRequest(project_id=project_id, scope=_choose("scope", scope, _SCOPES))
    if ttl_seconds is not None:
        request.ttl.FromTimedelta(timedelta(seconds=ttl_seconds))
    return call(target, "CreateToken", request)


def _start(
    target: Target,
    method: str,
    request: pb.PublishRequest | pb.RollbackAppRequest | pb.RenameAppRequest | pb.DeleteAppRequest,
) -> Steps[Result]:
    request.request_id = request.request_id or str(uuid.uuid4())
    named_slug = bool(getattr(request, "slug", ""))
    try:
        response = yield from call(target, method, request)
    except Refused as refused:
        return AlreadyPublishing(refused.detail.deployment_id, refused.detail.same_inputs, named_slug)
    except Unavailable as error:
        error.request_id = request.request_id
        raise
    return Started(response.deployment, isinstance(response, pb.PublishResponse) and response.joined, named_slug)


def _choose(field: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        error = InvalidArgument(f"{field} must be one of {', '.join(choices)}, but is {name!r}.")
        error.field = field
        raise error
    return choices[name]
