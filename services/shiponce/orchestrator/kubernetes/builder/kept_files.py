"""Puts the hashed files of a site's earlier builds into its image, for the tabs that were opened before a republish.

A hashed file has a hash of its contents in its name, as in index-D4fj2Kq1.js. A page that is still open in a browser
may ask for one that the new build no longer has. The files pass from build to build in the cache's folder hashed/:

last/           the hashed files of the last build
kept/<time>/    files that a later build lacked, laid out like a site, and served until that Unix time
"""

import math
import os
import shutil
import time
from pathlib import Path

from shiponce.orchestrator.sites import hashed, markers

# Expiry times are rounded up to a multiple of the retention period divided by this, which limits the number of
# kept/<time>/ folders. There must be few, because Caddy checks each of them on every request.
_STEPS = 8


def update(folder: Path, site: Path, seconds: float, max_bytes: int) -> list[str]:
    """Makes `site` the last build, and drops the kept files that are no longer wanted. Returns notes for the log."""
    last, kept = folder / "last", folder / "kept"
    if not seconds:
        shutil.rmtree(folder, ignore_errors=True)
        return []
    kept.mkdir(parents=True, exist_ok=True)
    step = math.ceil(seconds / _STEPS)
    newest = kept / str(math.ceil((time.time() + seconds) / step) * step)
    for path in list(markers.regular_files(last)):
        _link(last / path, newest / path)
        markers.mark_if_hashed(newest, path)
    shutil.rmtree(last, ignore_errors=True)
    for path in filter(hashed.may_be_hashed, markers.regular_files(site)):
        _link(site / path, last / path)

    room, is_complete = max_bytes, True
    for each in _newest_first(kept):
        for path in list(markers.regular_files(each)):
            is_wanted = int(each.name) > time.time() and not os.path.lexists(site / path)
            if is_wanted and (size := (each / path).stat().st_size) <= room:
                room -= size
                continue
            is_complete &= not is_wanted
            (each / path).unlink()
            markers.immutable_marker(each, path).unlink(missing_ok=True)
        if not any(markers.regular_files(each)):
            shutil.rmtree(each)
    too_large = f"Not all of the old hashed files are kept (they are larger than {max_bytes:,} bytes)."
    return [] if is_complete else [f"{too_large} Open tabs may have to be reloaded."]


def add_to_image(folder: Path, served: Path) -> list[str]:
    """Links the kept files into the folder `served`, and returns the lines of a Caddyfile that serve them."""
    lines = []
    for each in reversed(_newest_first(folder / "kept")):  # The last `root` that matches wins.
        shutil.copytree(each, served / "kept" / each.name, symlinks=True, copy_function=os.link)
        lines += [
            f"@kept{each.name} {{",
            f"\texpression `int({{time.now.unix}}) < {each.name}`",
            "\tfile {",
            f"\t\troot kept/{each.name}",
            "\t}",
            "}",
            f"root @kept{each.name} kept/{each.name}",
        ]
    return lines


def _newest_first(kept: Path) -> list[Path]:
    return sorted(kept.glob("[0-9]*"), key=lambda each: int(each.name), reverse=True)


def _link(file: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.hardlink_to(file)
