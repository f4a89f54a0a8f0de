"""Confines an app's commands with bubblewrap."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import structlog

from shiponce import programs
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.local import host_files
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.local.launch import Launch
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.toolchains.store import PROGRAMS_FOLDER, SANDBOX_FOLDER, ToolchainStore
from shiponce.problems import SetupError

log = structlog.get_logger()

_APP, _HOME, _DATA = Path("/app"), Path("/home/app"), Path("/app-data")
_TIME_ZONES = SANDBOX_FOLDER / "zoneinfo"
_TIME_ZONE_VARIABLES = ("TZDIR", "PYTHONTZPATH", "ZONEINFO")  # They are for libc, Python and Go.
_ISOLATION = ("--unshare-all", "--share-net", "--cap-drop", "ALL", "--die-with-parent")


class Sandbox:
    """Wraps an app's commands in bubblewrap. Creating it blocks while it finds bubblewrap and checks that it works."""

    def __init__(self, settings: OrchestratorSettings) -> None:
        private = _private_paths(settings)
        self._cache_dir = programs.cache_dir()
        folders = host_files.search_path(private)
        self._path = os.pathsep.join(map(str, folders))
        self._options = [*_ISOLATION, *_mounts(host_files.readable(folders), private)]
        self._time_zones = host_files.time_zones_if_host_has_none()
        self._bwrap: Path | None = None
        if settings.sandbox == "off":
            return
        try:
            self._bwrap = _working_bwrap(self._options)
        except SetupError as error:
            if settings.sandbox == "required":
                raise SetupError(
                    f"Builds cannot be sandboxed here: {error}\nUse a Linux host that allows user namespaces or, if "
                    "you trust everyone who can publish, set SHIPONCE_SANDBOX=off."
                ) from error
            log.warning("builds are NOT sandboxed: publish only code that you trust", reason=str(error))

    @property
    def toolchains(self) -> ToolchainStore:
        return ToolchainStore(self._cache_dir, sandboxed=bool(self._bwrap))

    @property
    def is_on(self) -> bool:
        return bool(self._bwrap)

    def host_environment(self) -> dict[str, str]:
        """Returns the variables that every command gets from this host, such as its PATH and its package registries."""
        return {**host_files.inherited_environment(), "PATH": self._path}

    def home_for_apps(self, home: Path) -> Path:
        """Returns the path at which a command sees this home folder."""
        return _HOME if self._bwrap else home

    def data_for_apps(self, data: Path) -> Path:
        """Returns the path at which a command sees this data folder."""
        return _DATA if self._bwrap else data

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self._path) is not None

    def launch(
        self,
        script: str,
        folder: Path,
        home: Path,
        variables: Mapping[str, str],
        toolchain_ids: Sequence[str] = (),
        data: Path | None = None,
    ) -> Launch:
        """Returns the Launch for a shell command that can write only to `folder`, `home`, `data` and a private /tmp.

        It can also read the fetched toolchains that are named, and no others.
        """
        if missing := [each for each in toolchain_ids if not self.toolchains.has(each)]:
            raise PlatformFailed(f"The toolchain {missing[0]} is gone from the platform's cache folder. Try again.")
        shell = ["/bin/sh", "-c", script]
        if not self._bwrap:
            return Launch(shell, self._environment(folder, home, variables, toolchain_ids))
        options = [*self._options, "--bind", str(folder), str(_APP), "--bind", str(home), str(_HOME)]
        if data:
            options += ["--bind", str(data), str(_DATA)]
        for each in toolchain_ids:
            options += ["--ro-bind", str(self.toolchains.folder / each), str(self.toolchains.path_for_apps(each))]
        if self._time_zones:
            options += ["--ro-bind", str(self._time_zones), str(_TIME_ZONES)]
        options += ["--chdir", str(_APP), "--clearenv"]
        for name, value in self._environment(_APP, _HOME, variables, toolchain_ids).items():
            options += ["--setenv", name, value]
        return Launch([str(self._bwrap), *shell], {}, options)

    def _environment(
        self, folder: Path, home: Path, variables: Mapping[str, str], toolchain_ids: Sequence[str]
    ) -> dict[str, str]:
        fetched = [self.toolchains.path_for_apps(each) for each in toolchain_ids]
        path = [folder / ".venv/bin", folder / "node_modules/.bin", *(each / PROGRAMS_FOLDER for each in fetched)]
        # The programs that came with a toolchain, such as Rust's linker, are used only if the host has none.
        last_resorts = [each / "bin" for each in fetched]
        time_zones = str(_TIME_ZONES if self._bwrap else self._time_zones)
        return {
            **host_files.inherited_environment(),
            **dict.fromkeys(_TIME_ZONE_VARIABLES if self._time_zones else (), time_zones),
            "PATH": os.pathsep.join(map(str, [*path, self._path, *last_resorts])),
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PIP_NO_CACHE_DIR": "1",
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            **variables,
        }


def _private_paths(settings: OrchestratorSettings) -> list[Path]:
    """Returns the orchestrator's own files and folders, which an app must never see."""
    paths = [settings.data_dir, programs.cache_dir(), settings.tls_key_file, HttpsSettings.load().wildcard_key_file]
    if (store := urlsplit(settings.source_store_url)).scheme == "file":
        paths.append(Path(unquote(store.path)))
    return [path.resolve() for path in paths if path]


def _mounts(readable: list[Path], private: list[Path]) -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in readable:
        real = path.resolve()
        if any(real.is_relative_to(secret) for secret in private):
            continue
        options += ["--ro-bind-try", str(path), str(path)]
        # A private path may lie inside a readable one, as /usr/local/var does. It is hidden by mounting over it.
        for secret in private:
            if secret.is_relative_to(real) and secret.exists():
                inside = str(path / secret.relative_to(real))
                options += ["--tmpfs", inside] if secret.is_dir() else ["--ro-bind", "/dev/null", inside]
    return options


def _working_bwrap(options: list[str]) -> Path:
    if sys.platform != "linux":
        raise SetupError("bubblewrap runs only on Linux.")
    bwrap = programs.find("bwrap")
    try:
        trial = subprocess.run([bwrap, *options, "/bin/sh", "-c", ":"], capture_output=True, env={}, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{bwrap} does not run.") from error
    if trial.returncode:
        raise SetupError(trial.stderr.decode(errors="replace").strip())
    return bwrap
