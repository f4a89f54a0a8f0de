"""Writes the log's notes on redirects, rewrites and headers in a source that are not used. It does blocking I/O."""

import json
import tomllib
from pathlib import Path

from shiponce.orchestrator.sites import headers, redirects
from shiponce.orchestrator.symlinks import is_file_within

_MAX_FILE_BYTES = 1 << 20
# The settings files of other hosting providers, and the keys in each that hold rules.
_KEYS = {
    "netlify.toml": ("redirects", "headers", "edge_functions"),
    "vercel.json": ("redirects", "rewrites", "routes", "headers", "cleanUrls", "trailingSlash"),
}


def in_host_settings(source: Path, is_static: bool) -> list[str]:
    """Returns a note for netlify.toml and for vercel.json, if they have rules."""
    advice = f"in {redirects.FILE} and {headers.FILE}, beside the site's index.html" if is_static else "in the server"
    notes = []
    for name, keys in _KEYS.items():
        if not is_file_within(source, name):
            continue
        if (settings := _read(source / name)) is None:
            notes.append(f"{name} cannot be read, and any rules in it are not used.")
        elif found := [key for key in keys if settings.get(key)]:
            notes.append(f"{name} has rules that are not used: {', '.join(found)}.")
    return [f"{note} Write them {advice}." for note in notes]


def of_server(source: Path) -> list[str]:
    """Returns the notes for an app that is a server, which has no rules but its own."""
    notes = [f"{path} is not used: it applies only to a static site." for path in rule_files(source)]
    return in_host_settings(source, is_static=False) + notes


def rule_files(source: Path) -> list[str]:
    """Returns the path of each `_redirects` and `_headers` in the places where frameworks keep them."""
    paths = [f"{folder}{name}" for folder in ("", "public/", "static/") for name in (redirects.FILE, headers.FILE)]
    return [path for path in paths if is_file_within(source, path)]


def _read(path: Path) -> dict[str, object] | None:
    """Returns None for a faulty file. It is meant for another provider, so it must not fail the build."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) else None
