"""Turns a caller's request for a deployment into a checked `plans.Request`, and has it admitted."""

from typing import Any, Protocol

from shiponce.publish import metrics
from shiponce.publish.api.callers import CALLER
from shiponce.publish.api.credential_cache import CredentialCache
from shiponce.publish.claims.admission import Admission
from shiponce.publish.claims.plans import Request
from shiponce.publish.lifecycle import Operation
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, invalid
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import Deployment

# The label that the metric of publishes gives to each status code.
_OUTCOMES = {"ABORTED": "in_progress", "ALREADY_EXISTS": "slug_taken", "UNAVAILABLE": "unavailable"}
_POLICIES = frozenset(wire.ConflictPolicy.values())


class ChangeRequest(Protocol):
    """The fields that every request for a deployment has."""

    project_id: str
    request_id: str
    requested_by: str


class Starter:
    """What the handlers of all RPCs that start a deployment have in common."""

    def __init__(self, admission: Admission, credentials: CredentialCache) -> None:
        self._admission = admission
        self._credentials = credentials

    async def start(self, operation: Operation, request: ChangeRequest, **options: Any) -> Deployment:
        """Starts a deployment that builds nothing. `options` are further fields of `plans.Request`."""
        admitted = await self._admission.admit(Request(**_common_fields(request), operation=operation, **options))
        return admitted.deployment

    async def start_build(
        self, operation: Operation, request: wire.PublishRequest, keep_labels: bool = False, no_cache: bool = False
    ) -> wire.PublishResponse:
        """Starts or joins a publish or a preview."""
        common_fields = _common_fields(request)
        if request.slug:
            fields.check_app_slug("slug", request.slug)
        if request.default_slug:
            fields.check_app_slug("default_slug", request.default_slug)
        fields.check_source(request.source)
        fields.check_labels(request.labels)
        if request.labels and keep_labels:
            raise invalid("labels", "must be empty if keep_labels is set. Send one of them.")
        if request.no_cache and not no_cache:
            raise invalid("no_cache", "is not for this RPC. Call PublishWithoutCache.")
        if request.on_conflict not in _POLICIES:
            raise invalid("on_conflict", "is not a policy that this service knows. Use REJECT, QUEUE or REPLACE.")
        deployment_request = Request(
            **common_fields,
            operation=operation,
            slug=request.slug,
            source_digest=request.source.archive_digest or None,
            source_reference=request.source.reference or None,
            labels=request.labels,
            keep_labels=keep_labels,
            default_slug=request.default_slug,
            no_cache=no_cache,
            queue=request.on_conflict in (wire.CONFLICT_POLICY_QUEUE, wire.CONFLICT_POLICY_REPLACE),
            replace=request.on_conflict == wire.CONFLICT_POLICY_REPLACE,
        )
        cache_version = self._credentials.version
        try:
            deployment, joined = await self._admission.admit(deployment_request)
        except Refusal as refusal:
            metrics.PUBLISHES.labels(_OUTCOMES.get(refusal.code.name, "refused")).inc()
            raise
        metrics.PUBLISHES.labels("joined" if joined else "accepted").inc()
        # The caller usually watches the deployment next. Caching its project and the app's tenant lets that call be
        # authorized without a read of the database.
        caller = CALLER.get()
        if caller.scope != "service":
            self._credentials.remember_project(deployment)
        if caller.tenant:
            self._credentials.remember_tenant(request.project_id, caller.tenant, cache_version)
        return wire.PublishResponse(deployment=deployment, joined=joined)


def _common_fields(request: ChangeRequest) -> dict[str, Any]:
    """Checks the fields that every request for a deployment has, and returns them with the caller's credential."""
    reason = getattr(request, "reason", "")
    fields.check_id("project_id", request.project_id)
    fields.check_text("request_id", request.request_id)
    fields.check_text("requested_by", request.requested_by)
    fields.check_text("reason", reason)
    caller = CALLER.get()
    return {
        "project_id": request.project_id,
        "request_id": request.request_id,
        "requested_by": request.requested_by,
        "reason": reason,
        "credential": caller.credential,
        "token_generation": caller.token_generation,
        "key_tenant": caller.tenant,
    }
