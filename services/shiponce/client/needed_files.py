"""Finds the files that .gitignore leaves out although a page or a style sheet of the site refers to them."""

import html
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

# These bounds keep the search quick in a large site, whose first pages use the same scripts as the rest.
_MAX_FILES_READ = 200
_MAX_BYTES_READ = 256 * 1024
_MAX_WARNINGS = 10
# Matches src="…" and href="…" in HTML, and url(…) in CSS, up to any query or fragment.
_REFERENCE = re.compile(r"""(?:\b(?:src|href)\s{0,9}=|\burl\()\s{0,9}(?:"([^"?#]*)|'([^'?#]*)|([^\s)>?#]*))""", re.I)


def warnings_for(folder: Path, packed: Sequence[str]) -> list[str]:
    """Returns a warning for each file in `folder` that is referred to but is not among the `packed` paths."""
    included = set(packed)
    referrers = [name for name in packed if name.lower().endswith((".html", ".htm", ".css"))]
    referrers.sort(key=lambda name: name.count("/"))
    referrer_of: dict[str, str] = {}
    for referrer in referrers[:_MAX_FILES_READ]:
        for path in _paths_used_by(folder, referrer):
            if path not in included and _is_real_file(folder, path):
                referrer_of.setdefault(path, referrer)
    return [
        f"{referrer!r} uses {path!r}, which was not uploaded because .gitignore leaves it out. Unless the build makes "
        "that file, change .gitignore to keep it, and publish again."
        for path, referrer in list(referrer_of.items())[:_MAX_WARNINGS]
    ]


def _paths_used_by(folder: Path, referrer: str) -> Iterator[str]:
    if (folder / referrer).is_symlink():
        return
    with (folder / referrer).open("rb") as file:
        text = file.read(_MAX_BYTES_READ).decode(errors="replace")
    for reference in dict.fromkeys("".join(groups) for groups in _REFERENCE.findall(text)):
        # As in a browser, a path is relative to the referrer unless it starts with "/", and ".." stops at the root.
        path = posixpath.join("/", posixpath.dirname(referrer), unquote(html.unescape(reference)))
        if not path.startswith("//"):
            yield posixpath.normpath(path)[1:]


def _is_real_file(folder: Path, path: str) -> bool:
    """Whether the file exists under exactly this path. One that is reached through a link is packed under another."""
    file = folder.resolve() / path
    return os.path.isfile(file) and file.resolve() == file and ".git" not in path.split("/")  # noqa: PTH113 (never raises)
