"""The files of a source whose changes a tool's own cache would miss. Every back end's build cache is keyed by them.

The `of_` functions return a digest for each such file, by its path. Everything here blocks.
"""

import hashlib
import posixpath
import re
from collections.abc import Iterable

from shiponce.orchestrator import detect
from shiponce.orchestrator.detect.node_tools import LOCK_FILES
from shiponce.orchestrator.detect.source import Source

_ARCHIVES = (".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".zip")
_MAX_MANIFESTS = 500


def of_downloads(source: Source) -> dict[str, str]:
    """Yarn 1, Bun and pip cache a package from a local archive by its name, and would not notice new contents."""
    return of_files(source, (path for path in source.files if path.endswith(_ARCHIVES)))


def of_node_packages(source: Source) -> dict[str, str]:
    """webpack reuses its work on a package for as long as the package's version is the same, even if it is patched.

    These files count wherever they are, since the app's own commands may install packages that the plan does not know.
    """
    return of_files(source, (path for path in source.files if path.endswith(("package.json", *LOCK_FILES, ".patch"))))


def copies_node_package_from_source(source: Source, plan: detect.BuildPlan) -> bool:
    """Such a package can change while its version does not, and webpack would then reuse its work on the old one."""
    if any("node_modules" in command.creates and not command.inputs for command in plan.install):
        return True
    # The plan does not know what the app's own commands install.
    manifests = [path for path in source.files if posixpath.basename(path) == "package.json"][:_MAX_MANIFESTS]
    return any(re.search(r'"file:|\.tgz"', source.peek(path)) for path in manifests)


def of_files(source: Source, paths: Iterable[str]) -> dict[str, str]:
    digests = {}
    for path in filter(source.is_file, dict.fromkeys(paths)):
        with (source.root / path).open("rb") as file:
            digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
