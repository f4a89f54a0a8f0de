"""The tree digest: a hash of what an archive unpacks to, whichever program packed it.

It covers each path, the contents and executable bit of each file, and the target of each link. That includes a link
which leads outside the source, although unpacking leaves it out: where a link leads can depend on the machine.
"""

import hashlib
from collections.abc import Iterator
from typing import IO

from shiponce.sources.archives import damage_as_bad_archive
from shiponce.sources.tree import Limits, Tree

# Equal digests must mean equal builds, so this rises whenever any archive would unpack differently.
VERSION = 1
PREFIX = f"tree-v{VERSION}:"


def tree_digest(archive: IO[bytes], limits: Limits) -> str:
    """Raises BadArchive if the archive cannot be unpacked. It writes nothing to the disk."""
    hashes = _Hashes()
    tree = Tree(hashes, limits, is_cancelled=lambda: False)
    with damage_as_bad_archive():
        tree.read(archive)
    for path, target in tree.symlinks.items():
        hashes.by_path[path] = b"l" + hashlib.sha256(_encode(target)).digest()

    app_folder = tree.app_folder()
    prefix = f"{app_folder}/" if app_folder else ""
    digest = hashlib.sha256()
    for path in sorted(hashes.by_path):
        if path.startswith(prefix):  # The others are the wrapping folders.
            name = _encode(path.removeprefix(prefix))
            digest.update(len(name).to_bytes(4) + name + hashes.by_path[path])
    return PREFIX + digest.hexdigest()


class _Hashes:
    """Keeps a letter for each path's kind: d, f, x (executable) or l. After any but d comes a SHA-256."""

    def __init__(self) -> None:
        self.by_path: dict[str, bytes] = {}

    def make_folder(self, path: str) -> None:
        self.by_path[path] = b"d"

    def write_file(self, path: str, chunks: Iterator[bytes], executable: bool) -> None:
        content = hashlib.sha256()
        for chunk in chunks:
            content.update(chunk)
        self.by_path[path] = (b"x" if executable else b"f") + content.digest()

    def copy_file(self, original: str, path: str, executable: bool) -> None:
        self.by_path[path] = (b"x" if executable else b"f") + self.by_path[original][1:]


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
