"""Packs the files that a remote agent gives in a call. Nothing is read from or written to the server's disk."""

import base64
import gzip
import io
import tarfile
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from shiponce.client import InvalidArgument

MAX_FILES = 2_000
MAX_PATH_BYTES = 1_024


def pack(text_files: Mapping[str, str], base64_files: Mapping[str, str], executable: Collection[str]) -> io.BytesIO:
    """Returns a .tar.gz. The same files give the same bytes, in whatever order they are given."""
    if len(text_files) + len(base64_files) > MAX_FILES:
        raise InvalidArgument(f"A call may give at most {MAX_FILES:,} files. Upload an archive, and give its digest.")
    contents: dict[str, bytes] = {}
    for files, to_bytes in ((text_files, _from_text), (base64_files, _from_base64)):
        for given_path, content in files.items():
            if (path := _clean_path(given_path)) in contents:
                raise InvalidArgument(f"The file {path!r} is given twice. Give it once.")
            contents[path] = to_bytes(path, content)
    if both := contents.keys() & {str(folder) for path in contents for folder in PurePosixPath(path).parents}:
        raise InvalidArgument(f"{min(both)!r} is given as a file, but is also a folder of other files. Rename one.")
    executable_paths = set(map(_clean_path, executable))
    if unknown := executable_paths - contents.keys():
        raise InvalidArgument(f"executable names {min(unknown)!r}, which is not among the files. Check its path.")

    archive = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=archive, mode="wb", compresslevel=4, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar,
    ):
        for path, data in sorted(contents.items()):
            member = tarfile.TarInfo(path)
            member.size = len(data)
            member.mode = 0o755 if path in executable_paths else 0o644
            tar.addfile(member, io.BytesIO(data))
    return archive


def _clean_path(given: str) -> str:
    if len(given.encode(errors="replace")) > MAX_PATH_BYTES:
        raise InvalidArgument(f"The path {given[:50]!r}... is longer than {MAX_PATH_BYTES:,} bytes. Shorten it.")
    path = PurePosixPath(given)
    is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
    if not is_inside or given.endswith("/") or "\\" in given or not given.isprintable():
        raise InvalidArgument(f"{given!r} is not the path of a file inside the app. Write it like src/index.html.")
    return str(path)


def _from_text(path: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"The text of {path!r} is not valid Unicode. Give it in base64_files.") from None


def _from_base64(path: str, text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InvalidArgument(f"The content of {path!r} is not base64. Encode it, or give it in files.") from None
