"""Recreates a folder that a browser uploads, so that the SDK can pack it like any other folder on disk."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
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
    """The paths in a folder that the user has chosen, which a page sends before it uploads any file."""

    # The path of an empty folder ends with "/".
    paths: Annotated[list[str], Field(max_length=MAX_FILES)]
    # The contents of each .gitignore file in the folder, in base64, by path.
    ignore_files: dict[str, str] = Field({})


class _FileList(bodies.Body):
    # The path and size of each file, in the order in which their contents follow in the body.
    files: Annotated[list[tuple[str, NonNegativeInt]], Field(max_length=MAX_FILES)]
    # The paths of the empty folders, as in a `Listing`.
    folders: Annotated[list[str], Field(max_length=MAX_FILES)] = Field([])


def select_paths(listing: Listing, folder: Path) -> list[str]:
    """Returns the paths that the SDK would pack. A page asks for this first, so that it never uploads ignored files."""
    # The rules of each folder, by its path with a final "/". An ignored folder has None.
    rules: dict[str, IgnoreRules | None] = {}

    def add_gitignore(prefix: str, parent_rules: IgnoreRules) -> IgnoreRules:
        if (encoded := listing.ignore_files.get(f"{prefix}.gitignore")) is None:
            return parent_rules
        try:
            _create_file(folder, f"{prefix}.gitignore").write_bytes(base64.b64decode(encoded, validate=True))
        except ValueError:
            raise BadSource(f"ignoreFiles has {prefix}.gitignore, but not in base64. Encode it.") from None
        return parent_rules.extended_by(folder / prefix, prefix)

    def is_kept(path: str) -> bool:
        *parents, name = path.split("/", MAX_DEPTH)
        prefix, current = "", rules[""]
        for parent in parents:
            if current is None:
                break
            prefix += f"{parent}/"
            if prefix not in rules:
                is_ignored = parent == ".git" or current.is_ignored(prefix[:-1], is_folder=True)
                rules[prefix] = None if is_ignored else add_gitignore(prefix, current)
            current = rules[prefix]
        if current is None or name == ".git":
            return False
        valid_path = _validate_path(path.removesuffix("/"))
        # An empty folder has been judged already, as the last of the parents.
        return path.endswith("/") or not current.is_ignored(valid_path, is_folder=False)

    rules[""] = add_gitignore("", IgnoreRules())
    return [path for path in listing.paths if is_kept(path)]


async def receive(chunks: AsyncIterator[bytes], folder: Path, max_bytes: int) -> None:
    """Writes the uploaded files into `folder`.

    The body starts with one line of JSON that lists the files. Their contents follow, with no separators.
    """
    head = bytearray()
    async for chunk in chunks:
        head += chunk
        if b"\n" in chunk:
            break
        if len(head) > MAX_LISTING_BYTES:
            raise LimitExceeded("The list of files is longer than 64 MiB. Add generated files to .gitignore.")
    line, _, rest = bytes(head).partition(b"\n")
    listed = bodies.parse(line, _FileList)
    files, unwritten = listed.files, memoryview(rest)
    if sum(size for _, size in files) > max_bytes:
        raise LimitExceeded(f"The files are larger than {max_bytes:,} bytes. Leave out generated files.")

    async def next_chunk() -> bytes:
        return await anext(chunks, b"")

    wrong_sizes = BadSource("The files are not of the sizes that were listed. Choose them again.")
    for path, size in files:
        with _create_file(folder, path).open("wb") as file:
            while file.tell() < size:
                unwritten = unwritten or memoryview(await next_chunk())
                if not unwritten:
                    raise wrong_sizes
                written = file.write(unwritten[: size - file.tell()])
                unwritten = unwritten[written:]
        await asyncio.sleep(0)  # Let other requests run, because one chunk may hold thousands of small files.
    if unwritten or await next_chunk():
        raise wrong_sizes
    for path in listed.folders:
        with _refusing_clashes(path):
            (folder / _validate_path(path.removesuffix("/"))).mkdir(parents=True, exist_ok=True)
        await asyncio.sleep(0)
    # This makes the folder the root of a repository. Otherwise, if the temporary folder is itself inside a repository,
    # the SDK would apply that repository's .gitignore files.
    (folder / ".git").mkdir(exist_ok=True)


def _create_file(folder: Path, path: str) -> Path:
    """Creates an empty file. The folder never contains a link, so a validated path cannot lead outside it."""
    file = folder / _validate_path(path)
    with _refusing_clashes(path):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600, exist_ok=False)
    return file


@contextmanager
def _refusing_clashes(path: str) -> Iterator[None]:
    try:
        yield
    except (FileExistsError, NotADirectoryError):
        raise BadSource(f"Two files or folders share the name of {path!r}. Rename one.") from None


def _validate_path(path: str) -> str:
    names = path.split("/")
    if re.search(r"[\x00-\x1f\x7f\\]", path) or any(name in ("", ".", "..", ".git") for name in names):
        raise BadSource(f"{path[:200]!r} is not a safe name within the folder. Rename it, or list it in .gitignore.")
    too_long = len(path.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in names)
    if too_long or len(names) > MAX_DEPTH:
        limits = f"{MAX_PATH_BYTES:,} bytes, {MAX_NAME_BYTES} bytes a name and {MAX_DEPTH} levels"
        raise BadSource(f"{path[:200]!r} exceeds the limits of {limits}. Shorten it.")
    return path
