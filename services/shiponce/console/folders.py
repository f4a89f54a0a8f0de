"""Rebuilds a dropped folder on disk, so that the SDK packs it as it would any other."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt

from shiponce.client import BadSource, LimitExceeded
from shiponce.client.gitignore import IgnoreRules
from shiponce.client.packing import MAX_FILES
from shiponce.console import bodies

MAX_LISTING_BYTES = 64 << 20
MAX_PATH_BYTES, MAX_NAME_BYTES, MAX_DEPTH = 1024, 255, 64


class Listing(bodies.Body):
    paths: Annotated[list[str], Field(max_length=MAX_FILES)]
    # The bytes of each .gitignore among them, in base64, by path.
    ignore_files: dict[str, str] = Field({})


class _Contents(bodies.Body):
    # The path and size of each file, in the order that their bytes follow.
    files: Annotated[list[tuple[str, NonNegativeInt]], Field(max_length=MAX_FILES)]


def select(listing: Listing, folder: Path) -> list[str]:
    """The paths that the SDK would pack. A page asks first, so that what is ignored never leaves its machine."""
    rules: dict[str, IgnoreRules | None] = {}  # by prefix; None within an ignored folder

    def enter(prefix: str, above: IgnoreRules) -> IgnoreRules:
        if (encoded := listing.ignore_files.get(f"{prefix}.gitignore")) is None:
            return above
        try:
            _place(folder, f"{prefix}.gitignore").write_bytes(base64.b64decode(encoded, validate=True))
        except ValueError:
            raise BadSource(f"ignoreFiles has {prefix}.gitignore, but not in base64. Encode it.") from None
        return above.extended_by(folder / prefix, prefix)

    def is_kept(path: str) -> bool:
        *parents, name = path.split("/", MAX_DEPTH)
        prefix, here = "", rules[""]
        for parent in parents:
            if here is None:
                break
            prefix += f"{parent}/"
            if prefix not in rules:
                is_ignored = parent == ".git" or here.is_ignored(prefix[:-1], is_folder=True)
                rules[prefix] = None if is_ignored else enter(prefix, here)
            here = rules[prefix]
        return here is not None and name != ".git" and not here.is_ignored(_checked(path), is_folder=False)

    rules[""] = enter("", IgnoreRules())
    return [path for path in listing.paths if is_kept(path)]


async def receive(chunks: AsyncIterator[bytes], folder: Path, max_bytes: int) -> None:
    """The body is one line of JSON that lists the files, and then their bytes, end to end."""
    head = bytearray()
    async for chunk in chunks:
        head += chunk
        if b"\n" in chunk:
            break
        if len(head) > MAX_LISTING_BYTES:
            raise LimitExceeded("The list of files is longer than 64 MiB. List what is not source in .gitignore.")
    line, _, rest = bytes(head).partition(b"\n")
    files, pending = bodies.parse(line, _Contents).files, memoryview(rest)
    if sum(size for _, size in files) > max_bytes:
        raise LimitExceeded(f"The files are larger than {max_bytes:,} bytes. Leave out what a build can make.")

    async def more() -> bytes:
        return await anext(chunks, b"")

    changed = BadSource("The files are not of the sizes that were listed. Choose them again.")
    for path, size in files:
        with _place(folder, path).open("wb") as file:
            while file.tell() < size:
                if not (pending := pending or memoryview(await more())):
                    raise changed
                pending = pending[file.write(pending[: size - file.tell()]) :]
        await asyncio.sleep(0)  # One chunk may hold thousands of small files.
    if pending or await more():
        raise changed
    # Marks the top, or the SDK would apply the rules of any repository that holds the temporary folder.
    (folder / ".git").mkdir(exist_ok=True)


def _place(folder: Path, path: str) -> Path:
    """Creates an empty file. Nothing here is ever a link, so a checked path stays inside the folder."""
    place = folder / _checked(path)
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        place.touch(0o600, exist_ok=False)
    except (FileExistsError, NotADirectoryError):
        raise BadSource(f"Two files or folders share the name of {path!r}. Rename one.") from None
    return place


def _checked(path: str) -> str:
    names = path.split("/")
    if re.search(r"[\x00-\x1f\x7f\\]", path) or any(name in ("", ".", "..", ".git") for name in names):
        raise BadSource(f"{path[:200]!r} is not a safe name within the folder. Rename it, or list it in .gitignore.")
    too_long = len(path.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in names)
    if too_long or len(names) > MAX_DEPTH:
        limits = f"{MAX_PATH_BYTES:,} bytes, {MAX_NAME_BYTES} bytes a name and {MAX_DEPTH} levels"
        raise BadSource(f"{path[:200]!r} is past the limits of {limits}. Shorten it.")
    return path
