"""Finds the programs that shiponce runs: a suitable installed one, or else conda-forge's build."""

import asyncio
import glob
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import filelock
import platformdirs

from shiponce.problems import SetupError


@dataclass(frozen=True)
class Program:
    """How to recognise a suitable installed copy of a program, and what to fetch if there is none."""

    package: str  # Its name on conda-forge, and in most package managers.
    oldest_version: str  # The oldest installed version that is accepted.
    major_version: str  # The major version to fetch.
    version_argument: str = "--version"
    extra_folders: tuple[str, ...] = ()  # Folders where packages install it without adding it to PATH.
    companions: tuple[str, ...] = ()  # Other programs that must be in the same folder.
    refuses_root: bool = False  # If true, root runs it as another user, who must be able to reach it.


# This file is created in a fetched program's folder once everything else is there.
_COMPLETE_MARKER = ".complete"
_POSTGRES_FOLDERS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql@*/bin")

PROGRAMS = {
    "postgres": Program(
        "postgresql", "15", "17", extra_folders=_POSTGRES_FOLDERS, companions=("initdb",), refuses_root=True
    ),
    "caddy": Program("caddy", "2.11", "2", version_argument="version"),
    "podman": Program("podman", "4.3", "5"),
    "bwrap": Program("bubblewrap", "0.8", "0"),
    "pasta": Program("passt", "2025", "2025"),
}


def find(name: str, major_version: str | None = None) -> Path:
    """The path of a program in PROGRAMS, of `major_version` if that is given. Blocks while it fetches the program."""
    program = PROGRAMS[name]
    for path in _installed_copies(name, program):
        if _is_suitable(path, program, major_version):
            return path
    major_version = major_version or program.major_version
    prefix = cache_dir() / f"{program.package}-{major_version}"
    if not is_complete(prefix):
        # The fetch runs in a child process. There it can have its own event loop and umask, and Ctrl-C stops it.
        command = [sys.executable, "-P", "-m", __name__, f"{program.package} {major_version}.*", str(prefix)]
        fetch = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, umask=0o022)
        if fetch.returncode:
            wanted = major_version if major_version != program.major_version else f"{program.oldest_version} or newer"
            reason = fetch.stdout.strip() or "interrupted"
            raise SetupError(
                f"Cannot find {name}, and fetching it from conda-forge failed: {reason}\n"
                f"Install {program.package} {wanted} so that `{name}` is on PATH, then run this again."
            )
    return prefix / "bin" / name


def fetched_copy(name: str) -> Path | None:
    """The path of the copy that `find` has fetched, if it has."""
    prefix = cache_dir() / f"{PROGRAMS[name].package}-{PROGRAMS[name].major_version}"
    return prefix / "bin" / name if is_complete(prefix) else None


def cache_dir() -> Path:
    """Where fetched programs go. For root it is outside the home folder, which the database's user cannot enter."""
    if chosen := os.environ.get("SHIPONCE_CACHE_DIR", "").strip():
        return Path(chosen).expanduser().absolute()
    return (platformdirs.site_cache_path if os.geteuid() == 0 else platformdirs.user_cache_path)("shiponce")


def _installed_copies(name: str, program: Program) -> Iterator[Path]:
    """Those on PATH come first, and then those in the program's extra folders."""
    folders = os.get_exec_path()
    for pattern in program.extra_folders:
        folders += sorted(glob.glob(pattern), reverse=True)  # noqa: PTH207
    for folder in folders:
        if found := shutil.which(name, path=folder):
            yield Path(found).resolve()


def _is_suitable(path: Path, program: Program, major_version: str | None) -> bool:
    if not all(path.with_name(other).exists() for other in program.companions):
        return False
    any_user_can_run = all(part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))
    if program.refuses_root and os.geteuid() == 0 and not any_user_can_run:
        return False
    try:
        answer = subprocess.run([path, program.version_argument], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    version = _parse_version(answer.stdout.decode(errors="replace"))
    return version >= _parse_version(program.oldest_version) and (
        major_version is None or version[:1] == _parse_version(major_version)
    )


def _parse_version(text: str) -> list[int]:
    """The first version number in the text: "postgres 15.4" gives [15, 4]."""
    found = re.search(r"\d+(\.\d+)*", text)
    return [int(part) for part in found[0].split(".")] if found else []


def is_complete(prefix: Path) -> bool:
    return (prefix / _COMPLETE_MARKER).exists()


@contextmanager
def installing(prefix: Path) -> Iterator[bool]:
    """Locks a folder against other processes, and yields whether it has yet to be installed.

    Installing writes a path into the files, so they cannot be installed elsewhere and then moved. Instead, a marker
    file tells a complete installation from an interrupted one.
    """
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(prefix.with_name(f"{prefix.name}.lock")):
        if is_complete(prefix):
            yield False
            return
        shutil.rmtree(prefix, ignore_errors=True)
        yield True
        (prefix / _COMPLETE_MARKER).touch()


async def install(specs: Sequence[str], prefix: Path, cache: Path, runs_at: Path | None = None) -> None:
    """Installs conda packages and their dependencies into `prefix`, to be run from there or else from `runs_at`."""
    import rattler  # It is slow to import, and only a child process needs it.

    gateway = rattler.Gateway(cache_dir=cache / "index", show_progress=True)
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
    downloads = prefix / ".downloads"
    await rattler.install(
        records, prefix, cache_dir=downloads, execute_link_scripts=False, alternative_target_prefix=runs_at
    )
    shutil.rmtree(downloads)


async def _fetch(spec: str, prefix: Path) -> None:
    with installing(prefix) as is_needed:
        if is_needed:
            print(f"Fetching {spec.split()[0]} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
            await install([spec], prefix, prefix.parent)


def exit_at_once(code: int) -> NoReturn:
    """Ends a process that has used rattler, whose threads can crash the interpreter while it shuts down."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    try:
        asyncio.run(_fetch(sys.argv[1], Path(sys.argv[2])))
    except (Exception, KeyboardInterrupt) as error:  # rattler's errors share no base class.
        print(error)
        exit_at_once(1)
    exit_at_once(0)
