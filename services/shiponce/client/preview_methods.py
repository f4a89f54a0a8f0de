"""The client methods for previews."""

from collections.abc import Mapping

from shiponce.client.errors import explaining_old_server
from shiponce.client.publishing import OnConflict, publish_or_preview
from shiponce.client.results import Result
from shiponce.client.retrying import call_with_retries
from shiponce.client.starting import start_deployment
from shiponce.client.transport import Transport
from shiponce.client.uploading import Files, OnProgress
from shiponce.v1 import previews_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_PROMOTE, OPERATION_REMOVE_PREVIEW, Source


class PreviewMethods:
    """The client methods for previews. `SharedMethods` inherits them."""

    _transport: Transport

    async def preview(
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
        """Like `publish`, but serves the build at an address of its own, and leaves the live app alone.

        Once `follow` says that it succeeded, the deployment's `url` is that address, and its `id` names the preview.
        A slug only names an app that has none yet. A preview never cancels anything but another preview.
        """
        return await publish_or_preview(
            self._transport,
            project_id,
            source,
            is_preview=True,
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

    async def list_previews(self, project_id: str) -> list[pb.Preview]:
        """Returns the previews that are being served, newest first."""
        request = pb.ListPreviewsRequest(project_id=project_id)
        with explaining_old_server("previews"):
            return list((await call_with_retries(self._transport, "ListPreviews", request)).previews)

    async def promote(
        self, project_id: str, preview_id: str, *, request_id: str = "", requested_by: str = ""
    ) -> Result:
        """Makes a preview's build the live release, without building, and with the app's variables.

        `preview_id` is the id of the preview's deployment. Show the result's `changed_variables` and `published_since`
        to the user. Raises NotFound if the preview is gone.
        """
        request = pb.PromotePreviewRequest(
            project_id=project_id, preview_id=preview_id, request_id=request_id, requested_by=requested_by
        )
        with explaining_old_server("previews"):
            return await start_deployment(self._transport, "PromotePreview", request, OPERATION_PROMOTE)

    async def remove_preview(
        self, project_id: str, preview_id: str, *, request_id: str = "", requested_by: str = ""
    ) -> Result:
        """Takes a preview offline. A release that was promoted from it is not affected."""
        request = pb.RemovePreviewRequest(
            project_id=project_id, preview_id=preview_id, request_id=request_id, requested_by=requested_by
        )
        with explaining_old_server("previews"):
            return await start_deployment(self._transport, "RemovePreview", request, OPERATION_REMOVE_PREVIEW)
