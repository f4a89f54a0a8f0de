"""Reads from a Dockerfile's image what the orchestrator needs to run it: its port, and how it is started."""

import json
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

DEFAULT_PORT = 8080
_MAX_BLOB_BYTES = 4 << 20
# These run a package's scripts with `sh -c`.
_SCRIPT_RUNNERS = {"npm", "npx", "pnpm", "yarn"}
_SHELLS = {"sh", "bash"}


class ImageFacts(NamedTuple):
    """What an image's configuration says about how to run it."""

    port: int  # This is zero if the image exposes none.
    runs_in_shell: bool  # True if its command is `sh -c`, or a program such as npm that runs `sh -c`.


def read(layout: Path) -> ImageFacts:
    """Reads an OCI layout that holds one image. Raises OSError, ValueError or LookupError if it is not one."""
    manifest = _blob(layout, _json(layout / "index.json")["manifests"][0])
    config = _blob(layout, manifest["config"]).get("config") or {}
    entries = (re.fullmatch(r"(\d{1,5})(/tcp)?", entry) for entry in config.get("ExposedPorts") or {})
    exposed = {int(entry[1]) for entry in entries if entry and 0 < int(entry[1]) < 65536}
    command = [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
    programs = {PurePosixPath(word).name for word in command}
    runs_in_shell = bool(programs & _SCRIPT_RUNNERS or (programs & _SHELLS and "-c" in command))
    return ImageFacts(_port_for_visitors(exposed), runs_in_shell)


def _port_for_visitors(exposed: Collection[int]) -> int:
    """Of several ports, the lowest is usually the one for HTTP, as in 80 and 443, or 3000 and a debugger's 9229."""
    return DEFAULT_PORT if DEFAULT_PORT in exposed else min(exposed, default=0)


def _blob(layout: Path, descriptor: dict[str, str]) -> Any:
    # The app's code could have written the layout, so a digest must not be able to name another file.
    if not (digest := re.fullmatch(r"sha256:([0-9a-f]{64})", descriptor["digest"])):
        raise ValueError("the image has an invalid digest")
    return _json(layout / "blobs" / "sha256" / digest[1])


def _json(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.read(_MAX_BLOB_BYTES))
