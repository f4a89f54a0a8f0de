"""The program that fetches one toolchain from conda-forge. `ToolchainStore.fetch_command` gives its arguments.

It is a process of its own, so that a cancelled build can kill it. Any number may run at once: a lock file lets one of
them install a version while the others wait, and the next one replaces an installation that was interrupted.
"""

import asyncio
import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from shiponce import programs
from shiponce.orchestrator.toolchains import catalog
from shiponce.orchestrator.toolchains.store import PROGRAMS_FOLDER, ToolchainStore, make_id, split_id
from shiponce.orchestrator.toolchains.versions import ANY_VERSION, Version, format_version, parse_version

# The exit codes, apart from 0 for success and 1 for any other failure.
NO_SUCH_VERSION, LIMIT_REACHED = 3, 4


async def fetch(store: ToolchainStore, limit: int, name: str, versions: str) -> int:
    """Installs a version in the range `versions` unless the store has it, and records the choice. Returns an exit code.

    `limit` is the most toolchains that the store may hold. What this prints goes to the build's log.
    """
    tool = catalog.TOOLS[name]
    wanted = catalog.wanted_range(tool, versions)
    assert wanted
    published = await _published_versions(tool.package, store.cache_dir)
    npm: list[str] = []  # The command that runs npm. It stays empty if the toolchain comes from conda-forge.
    if tool.also_on_npm and not any(version in wanted for version in published):
        if code := await fetch(store, limit, "node", ""):  # npm comes with Node.js.
            return code
        node = store.folder / store.chosen("node", ANY_VERSION) / "bin"
        npm = [str(node / "node"), str(node / "npm"), f"--cache={store.cache_dir / 'index/npm'}", "--loglevel=error"]
        published = _releases(json.loads(subprocess.check_output([*npm, "view", name, "versions", "--json"])))

    fetched = [version for each, version in map(split_id, store.ids()) if each == name]
    if not (version := catalog.choose(tool, wanted, published.keys(), fetched)):
        newest_of_series = {each[: tool.series_length]: each for each in sorted(published)}
        examples = [format_version(each) for each in newest_of_series.values()][-8:]
        print(f"Available: {tool.title} {', '.join(examples)}")
        return NO_SUCH_VERSION
    toolchain_id = make_id(name, version)
    if not store.has(toolchain_id) and len(store.ids()) >= limit:
        return LIMIT_REACHED

    prefix = store.folder / toolchain_id
    with programs.installing(prefix) as is_needed:
        if is_needed:
            registry = "npm" if npm else "conda-forge"
            print(f"Fetching {tool.title} {format_version(version)} from {registry}. This happens once.", flush=True)
            if npm:
                options = ["--global", f"--prefix={prefix}", "--ignore-scripts"]
                subprocess.check_output([*npm, "install", *options, f"{name}@{published[version]}"])
            else:
                specs = [f"{tool.package} =={published[version]}", *tool.extra_packages]
                await programs.install(specs, prefix, store.cache_dir, runs_at=store.path_for_apps(toolchain_id))
            _write_launchers(store, toolchain_id, tool)
    _record_choice(store.choice_link(name, wanted), toolchain_id)
    return 0


async def _published_versions(package: str, cache_dir: Path) -> dict[Version, str]:
    import rattler  # It is slow to import, and the orchestrator imports this module only for its exit codes.

    gateway = rattler.Gateway(cache_dir=cache_dir / "index")
    found = await gateway.query(["conda-forge"], [rattler.Subdir.current(), "noarch"], [package], recursive=False)
    return _releases({str(record.version) for records in found for record in records})


def _releases(texts: Iterable[str]) -> dict[Version, str]:
    """Returns each version with its text, and leaves out prereleases."""
    return {version: text for text in texts if re.fullmatch(r"[0-9.]+", text) and (version := parse_version(text))}


def _write_launchers(store: ToolchainStore, toolchain_id: str, tool: catalog.Tool) -> None:
    """Writes a script that starts each main program. A link would not do, as Yarn finds its files from its own path."""
    folder = store.folder / toolchain_id / PROGRAMS_FOLDER
    folder.mkdir()
    for program in tool.programs:
        if (folder.with_name("bin") / program).exists():
            target = shlex.quote(str(store.path_for_apps(toolchain_id) / "bin" / program))
            (folder / program).write_text(f'#!/bin/sh\nexec {target} "$@"\n')
            (folder / program).chmod(0o755)


def _record_choice(link: Path, toolchain_id: str) -> None:
    """Replaces the link in one step, since other builds may be reading it."""
    link.parent.mkdir(exist_ok=True)
    temporary = link.with_name(secrets.token_hex(8))
    temporary.symlink_to(f"../{toolchain_id}")
    temporary.replace(link)


def main(cache_dir: str, mode: str, limit: str, name: str, versions: str) -> int:
    os.umask(0o022)
    try:
        return asyncio.run(fetch(ToolchainStore(Path(cache_dir), mode == "sandboxed"), int(limit), name, versions))
    except Exception as error:  # rattler's errors share no base class.
        print(str(error)[:2000])
        return 1


if __name__ == "__main__":
    programs.exit_at_once(main(*sys.argv[1:]))
