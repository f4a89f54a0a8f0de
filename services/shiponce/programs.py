"""Finds the programs that shiponce runs: a suitable installed one, or else conda-forge's build."""

import asyncio
import glob
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from shiponce.problems import SetupError


@dataclass(frozen=True)
class Program:
    package: str  # Its name on conda-forge, and in most package managers.
    oldest: str  # The oldest installed version that will do.
    series: str  # The version to fetch.
    version_argument: str = "--version"
    off_path: tuple[str, ...] = ()  # Folders where packages put it without adding it to PATH.
    beside: tuple[str, ...] = ()  # Programs that must be in the same folder.
    refuses_root: bool = False


_POSTGRES_FOLDERS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql@*/bin")

PROGRAMS = {
    "postgres": Program("postgresql", "15", "17", off_path=_POSTGRES_FOLDERS, beside=("initdb",), refuses_root=True),
    "caddy": Program("caddy", "2.11", "2", version_argument="version"),
    "bwrap": Program("bubblewrap", "0.8", "0"),
}


def find(name: str, series: str | None = None) -> Path:
    """The path of a program in PROGRAMS. `series` insists on one major version. Blocks while it fetches."""
    program = PROGRAMS[name]
    for path in _installed(name, program):
        if _suits(path, program, series):
            return path
    series = series or program.series
    prefix = cache_dir() / f"{program.package}-{series}"
    if not (prefix / _COMPLETE).exists():
        # In a process of its own, the fetch needs no event loop here, obeys Ctrl-C, and has its own umask.
        command = [sys.executable, "-P", "-m", __name__, f"{program.package} {series}.*", str(prefix)]
        fetch = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, umask=0o022)
        if fetch.returncode:
            wanted = series if series != program.series else f"{program.oldest} or newer"
            reason = fetch.stdout.strip() or "interrupted"
            raise SetupError(
                f"Cannot find {name}, and fetching it from conda-forge failed: {reason}\n"
                f"Install {program.package} {wanted} so that `{name}` is on PATH, then run this again."
            )
    return prefix / "bin" / name


def cache_dir() -> Path:
    """Where fetched programs go. Root's is outside its home, which the database's user could not enter."""
    if chosen := os.environ.get("SHIPONCE_CACHE_DIR", "").strip():
        return Path(chosen).expanduser().absolute()
    return (platformdirs.site_cache_path if os.geteuid() == 0 else platformdirs.user_cache_path)("shiponce")


def _installed(name: str, program: Program) -> Iterator[Path]:
    off_path = [folder for pattern in program.off_path for folder in sorted(glob.glob(pattern), reverse=True)]  # noqa: PTH207
    for folder in [*os.get_exec_path(), *off_path]:
        if found := shutil.which(name, path=folder):
            yield Path(found).resolve()


def _suits(path: Path, program: Program, series: str | None) -> bool:
    if not all(path.with_name(other).exists() for other in program.beside):
        return False
    open_to_all = all(part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))
    if program.refuses_root and os.geteuid() == 0 and not open_to_all:
        return False
    try:
        answer = subprocess.run([path, program.version_argument], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    version = _numbers(answer.stdout.decode(errors="replace"))
    return version >= _numbers(program.oldest) and (series is None or version[:1] == _numbers(series))


def _numbers(text: str) -> list[int]:
    found = re.search(r"\d+(\.\d+)*", text)
    return [int(part) for part in found[0].split(".")] if found else []


_COMPLETE = ".complete"


async def _fetch(spec: str, prefix: Path) -> None:
    """Packages have their prefix written into them, so they are installed in place, and marked when whole."""
    import rattler  # Slow to load, and only this process needs it.

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(prefix.with_name(f"{prefix.name}.lock")):
        if (prefix / _COMPLETE).exists():
            return
        print(f"Fetching {spec.split()[0]} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        gateway = rattler.Gateway(cache_dir=prefix.parent / "index", show_progress=True)
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
        downloads = prefix / ".downloads"
        await rattler.install(records, prefix, cache_dir=downloads, execute_link_scripts=False, show_progress=True)
        shutil.rmtree(downloads)
        (prefix / _COMPLETE).touch()


if __name__ == "__main__":
    try:
        asyncio.run(_fetch(sys.argv[1], Path(sys.argv[2])))
    except (Exception, KeyboardInterrupt) as error:  # rattler's errors share no base class.
        print(error)
        sys.exit(1)
