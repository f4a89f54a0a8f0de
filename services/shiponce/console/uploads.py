"""Receives a folder or archive from a page into a temporary folder, and uploads it to the Publish service."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce.client import BadSource, PermissionDenied, ShiponceError, Unavailable
from shiponce.console import bodies, folders
from shiponce.console.sessions import client_for, settings_of, token_scope

MAX_UPLOADS = 8
# The SDK's errors name the file, so this name is chosen to read well in them: "The upload is not a folder, ...".
_ARCHIVE_NAME = "The upload"


async def select_files(request: Request) -> JSONResponse:
    async with _temporary_folder(request) as folder:
        listing = await bodies.read(request, folders.Listing, folders.MAX_LISTING_BYTES)
        return JSONResponse({"paths": await asyncio.to_thread(folders.select_paths, listing, folder)})


async def upload_folder(request: Request) -> JSONResponse:
    max_bytes = settings_of(request).max_source_bytes
    async with _temporary_folder(request) as folder:
        await folders.receive(bodies.chunks(request, max_bytes + folders.MAX_LISTING_BYTES), folder, max_bytes)
        return await _upload_to_service(request, folder)


async def upload_archive(request: Request) -> JSONResponse:
    async with _temporary_folder(request) as folder:
        with (folder / _ARCHIVE_NAME).open("wb") as archive:
            async for chunk in bodies.chunks(request, settings_of(request).max_source_bytes):
                archive.write(chunk)
        return await _upload_to_service(request, folder / _ARCHIVE_NAME)


async def _upload_to_service(request: Request, files: Path) -> JSONResponse:
    return JSONResponse({"archiveDigest": (await client_for(request).upload(files)).archive_digest})


@asynccontextmanager
async def upload_slot(request: Request) -> AsyncIterator[None]:
    """Holds a place for one upload. It first checks that the caller may publish, so that nobody else can take one."""
    if (await token_scope(request))["scope"] in ("watch", "read"):
        raise PermissionDenied("A watch token cannot upload. Use a token with publish scope.")
    slots: asyncio.Semaphore = request.app.state.upload_slots
    if slots.locked():
        raise Unavailable(f"The console has reached its limit of {MAX_UPLOADS} uploads. Try again shortly.")
    async with slots:
        yield


@asynccontextmanager
async def _temporary_folder(request: Request) -> AsyncIterator[Path]:
    async with upload_slot(request):
        folder = None
        try:
            yield (folder := Path(tempfile.mkdtemp(prefix="shiponce-upload-")))
        except BadSource as error:
            # The temporary folder's path means nothing to the user, so take it out of the message.
            raise BadSource(str(error).replace(f"{folder}/", "").replace(str(folder), "The folder")) from None
        except OSError as error:
            raise ShiponceError(f"The console cannot store the upload: {error.strerror}. Check its TMPDIR.") from error
        finally:
            if folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
