"""Sends a publish or a preview: uploads its source, and chooses the RPC that the server has for its options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import grpc

from shiponce.client import kept_labels, uploading
from shiponce.client.enums import enum_value
from shiponce.client.errors import ConfigurationError, InvalidArgument, explaining_old_server, invalid_argument
from shiponce.client.results import Result
from shiponce.client.starting import start_deployment
from shiponce.client.transport import Transport
from shiponce.client.uploading import Files, OnProgress
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, OPERATION_PUBLISH, Source

OnConflict = Literal["reject", "queue", "replace"]

_CONFLICT_POLICIES = {
    "reject": pb.CONFLICT_POLICY_REJECT,
    "queue": pb.CONFLICT_POLICY_QUEUE,
    "replace": pb.CONFLICT_POLICY_REPLACE,
}


async def publish_or_preview(
    transport: Transport,
    project_id: str,
    source: Files | Source,
    *,
    is_preview: bool,
    slug: str,
    default_slug: str,
    on_conflict: OnConflict,
    labels: Mapping[str, str] | None,
    keep_labels: bool,
    no_cache: bool,
    request_id: str,
    requested_by: str,
    on_progress: OnProgress | None,
) -> Result:
    if keep_labels and labels:
        raise invalid_argument("labels", "labels and keep_labels were both given. Pass one of them.")
    request = pb.PublishRequest(
        project_id=project_id,
        slug=slug,
        default_slug=default_slug,
        on_conflict=enum_value("on_conflict", on_conflict, _CONFLICT_POLICIES),
        labels=labels,
        request_id=request_id,
        requested_by=requested_by,
    )
    if not isinstance(source, Source):
        source = (await uploading.upload(transport, source, on_progress)).source
    request.source.CopyFrom(source)

    send = _send_preview if is_preview else _send_publish
    while True:
        try:
            return replace(await send(transport, request, keep_labels, no_cache), named_labels=not keep_labels)
        except InvalidArgument as error:
            if error.field == "default_slug" and request.default_slug:
                request.default_slug = ""  # A malformed default is an error only for an app that needs it.
            elif error.field in ("slug", "request_id") and default_slug and not request.slug:
                # An older server refuses `slug` if the app is new and so has none to keep. It refuses `request_id`
                # if this repeats such a first publish, because that id was recorded with the default slug.
                request.slug = default_slug
            else:
                raise


async def _send_preview(transport: Transport, request: pb.PublishRequest, keep_labels: bool, no_cache: bool) -> Result:
    request.keep_labels, request.no_cache = keep_labels, no_cache
    with explaining_old_server("previews"):
        return await start_deployment(transport, "CreatePreview", request, OPERATION_PREVIEW)


async def _send_publish(transport: Transport, request: pb.PublishRequest, keep_labels: bool, no_cache: bool) -> Result:
    if no_cache:
        return await _publish_without_cache(transport, request, keep_labels)
    if not keep_labels:
        return await start_deployment(transport, "Publish", request, OPERATION_PUBLISH)
    try:
        return await start_deployment(transport, "PublishKeepingLabels", request, OPERATION_PUBLISH)
    except ConfigurationError as error:
        if error.code != grpc.StatusCode.UNIMPLEMENTED:
            raise
    with_labels = pb.PublishRequest(labels=await kept_labels.read_labels_to_keep(transport, request.project_id))
    with_labels.MergeFrom(request)
    return await start_deployment(transport, "Publish", with_labels, OPERATION_PUBLISH)


async def _publish_without_cache(transport: Transport, request: pb.PublishRequest, keep_labels: bool) -> Result:
    request.keep_labels = keep_labels
    try:
        return await start_deployment(transport, "PublishWithoutCache", request, OPERATION_PUBLISH)
    except ConfigurationError as error:
        if error.is_unknown_call:
            error.args = (
                "Nothing was published, because the server is too old to build without the cache. "
                "Upgrade it, or publish without that option.",
            )
        raise
