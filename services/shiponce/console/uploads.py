"""Takes a folder or archive from a page to the Publish service, by way of a temporary folder."""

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
from shiponce.console.callers import client_for, grant_of, settings_of

MAX_UPLOADS = 8


async def select_files(request: Request) -> JSONResponse:
    async with _room(request) as folder:
        listing = await bodies.read(request, folders.Listing, folders.MAX_LISTING_BYTES)
        return JSONResponse({"paths": await asyncio.to_thread(folders.select, listing, folder)})


async def upload_folder(request: Request) -> JSONResponse:
    max_bytes = settings_of(request).max_source_bytes
    async with _room(request) as folder:
        await folders.receive(bodies.chunks(request, max_bytes + folders.MAX_LISTING_BYTES), folder, max_bytes)
        return await _store(request, folder)


async def upload_archive(request: Request) -> JSONResponse:
    async with _room(request) as folder:
        with (folder / "The upload").open("wb") as archive:
            async for chunk in bodies.chunks(request, settings_of(request).max_source_bytes):
                archive.write(chunk)
        return await _store(request, folder / "The upload")


async def _store(request: Request, files: Path) -> JSONResponse:
    return JSONResponse({"archiveDigest": (await client_for(request).upload(files)).archive_digest})


@asynccontextmanager
async def _room(request: Request) -> AsyncIterator[Path]:
    """A temporary folder, for a caller who may publish. Nobody else gets to use the disk."""
    if (await grant_of(request))["scope"] == "watch":
        raise PermissionDenied("A watch token cannot upload. Use a token with publish scope.")
    slots: asyncio.Semaphore = request.app.state.upload_slots
    if slots.locked():
        raise Unavailable(f"The console is taking its limit of {MAX_UPLOADS} uploads. Try again shortly.")
    async with slots:
        folder = None
        try:
            yield (folder := Path(tempfile.mkdtemp(prefix="shiponce-upload-")))
        except BadSource as error:
            raise BadSource(str(error).replace(f"{folder}/", "").replace(str(folder), "The folder")) from None
        except OSError as error:
            raise ShiponceError(f"The console cannot store the upload: {error.strerror}. Check its TMPDIR.") from error
        finally:
            if folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
