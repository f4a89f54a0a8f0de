"""The client methods for an app's data folder."""

import os
from collections.abc import Callable
from pathlib import Path

from shiponce.client import exporting, uploading
from shiponce.client.errors import explaining_old_server, invalid_argument
from shiponce.client.results import Result
from shiponce.client.retrying import call_with_retries
from shiponce.client.starting import start_deployment
from shiponce.client.transport import Transport
from shiponce.client.uploading import Files, OnProgress
from shiponce.v1 import data_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_IMPORT_DATA, Source


class DataMethods:
    """The client methods for an app's data folder. `SharedMethods` inherits them."""

    _transport: Transport

    async def get_data(self, project_id: str) -> pb.GetDataResponse:
        """Says whether the app has data, whether a delete has left some, and for how long a delete keeps it."""
        request = pb.GetDataRequest(project_id=project_id)
        with explaining_old_server("data folders"):
            response: pb.GetDataResponse = await call_with_retries(self._transport, "GetData", request)
        return response

    async def export_data(
        self,
        project_id: str,
        path: str | os.PathLike[str],
        *,
        deleted: bool = False,
        overwrite: bool = False,
        on_progress: Callable[[int], object] | None = None,
    ) -> int:
        """Saves the app's data, as it was at one moment, as a .tar.gz at `path`. Returns the file's size in bytes.

        The file appears only once the archive is whole, and only its owner can read it. With `deleted`, it has what the
        project's last delete left. `on_progress` is called with the bytes so far. A retry starts again from 0.
        """
        request = pb.ExportDataRequest(project_id=project_id, deleted=deleted)
        with explaining_old_server("data folders"):
            return await exporting.export_to_file(self._transport, request, Path(path), overwrite, on_progress)

    async def import_data(
        self,
        project_id: str,
        archive: Files | Source,
        *,
        request_id: str = "",
        requested_by: str = "",
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Replaces all of the app's data with that of an archive from `export_data`, and restarts its server.

        Pass the result to `follow` to wait. If the deployment fails, the data is as it was.
        """
        if isinstance(archive, str | os.PathLike) and await self._transport.run_blocking(Path(archive).is_dir):
            # Packing a folder would leave out whatever .gitignore names, which often includes the database.
            message = f"'{archive}' is a folder. Name a .tar.gz whose only top-level folder is `data`."
            raise invalid_argument("archive", message)
        if not isinstance(archive, Source):
            await self.get_data(project_id)  # A server that is too old fails here, before it is sent the data.
            archive = (await uploading.upload(self._transport, archive, on_progress)).source
        request = pb.ImportDataRequest(
            project_id=project_id, source=archive, request_id=request_id, requested_by=requested_by
        )
        with explaining_old_server("data folders"):
            return await start_deployment(self._transport, "ImportData", request, OPERATION_IMPORT_DATA)
