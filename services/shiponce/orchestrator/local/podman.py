"""Builds and runs podman's command lines. The functions that run podman block.

podman writes a container's variables into its own records. To keep them off the disk, each container has its own
store in memory, and reads its image from the app's store on disk.
"""

import os
import resource
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from shiponce.process_list import all_processes

_MEMORY = Path("/dev/shm")
_INHERITED = ("PATH", "HOME", "USER", "DBUS_SESSION_BUS_ADDRESS", "REGISTRY_AUTH_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR")
_NAME = "app"
_CLEANUP_SECONDS = 20


class PodmanError(Exception):
    """podman could not be run, or a podman command failed."""


@dataclass(frozen=True)
class Podman:
    """Runs podman with a private state folder in memory, which is named after `name`.

    `root` is the image store. If it is not given, the store is in the state folder too.
    """

    name: str
    root: Path | None = None

    @property
    def scratch(self) -> Path:
        # The path must be short, because podman refuses a --runroot of more than 50 characters.
        return _MEMORY / f"shiponce-{self.name}"

    @property
    def pid_file(self) -> Path:
        """The file in which podman writes the id of the container's first process."""
        return self.scratch / "pid"

    def command(self, *arguments: str) -> list[str]:
        folders = [f"--root={self.root or self.scratch / 'root'}", f"--runroot={self.scratch}/run"]
        options = [f"--tmpdir={self.scratch}/tmp", "--storage-driver=overlay", "--events-backend=none"]
        # Without this option, a podman command that fails leaves the store mounted.
        options.append("--storage-opt=overlay.skip_mount_home=true")
        return [*start_of_command(self._program()), *folders, *options, *arguments]

    def _program(self) -> Path | None:
        # A keeper does not know the orchestrator's cache folder, so `prepare_run` leaves it a link to the program.
        link = self.scratch / "podman"
        return link.readlink() if os.path.islink(link) and self._owns_scratch() else program()  # noqa: PTH114

    def _owns_scratch(self) -> bool:
        return self.scratch.exists() and self.scratch.lstat().st_uid == os.geteuid()

    def call(self, *arguments: str, text: str = "", check: bool = True) -> str:
        try:
            done = subprocess.run(
                self.command(*arguments), input=text.encode(), env=environment(), capture_output=True, timeout=600
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise PodmanError(f"podman does not run ({getattr(error, 'strerror', 'no answer')})") from None
        if check and done.returncode:
            raise PodmanError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "podman failed")
        return done.stdout.decode(errors="replace")

    def reset(self) -> None:
        self.clear()
        self.scratch.mkdir(mode=0o700)  # This fails if another user has created the folder, which is intended.

    def clear(self) -> None:
        """Removes all containers, including those of a killed build, and then the state folder."""
        if not self._owns_scratch():
            return
        if (self.scratch / "run").exists() and self._program():
            found = self.call("ps", "--all", "--external", "--quiet", check=False).split()
            if found:
                self.call("rm", "--force", "--time=0", *found, check=False)
            wait_for_cleanup(self.scratch / "run")
        shutil.rmtree(self.scratch, ignore_errors=True)


@dataclass(frozen=True)
class Container:
    """What is needed to run a container: the path of its image store, its image, and options for `podman run`."""

    store: str
    image: str
    options: list[str]
    program: str = ""  # The path of podman. It is empty in the records of an older version, which used PATH.


def program() -> Path | None:
    """Returns the host's podman, or else the one that a build has fetched."""
    if found := shutil.which("podman"):
        return Path(found)
    from shiponce import programs  # A keeper seldom gets here, and must use little memory.

    return programs.fetched_copy("podman")


def conda_prefix(path: Path) -> Path | None:
    """Returns the folder that this podman was installed into, if it is conda-forge's."""
    prefix = path.resolve().parent.parent
    return prefix if (prefix / "conda-meta").is_dir() else None


def start_of_command(path: Path | None) -> list[str]:
    """conda-forge's podman does not look for its helper programs in its own folder, so it is told where they are."""
    if not path or not (prefix := conda_prefix(path)):
        return [str(path or "podman")]
    helpers = f"CONTAINERS_HELPER_BINARY_DIR={prefix}/lib/podman"
    return ["/usr/bin/env", helpers, str(path), f"--conmon={prefix}/bin/conmon", f"--runtime={prefix}/bin/runc"]


def wait_for_cleanup(runroot: Path) -> None:
    """Waits until no process uses this runroot.

    A container's monitor outlives `podman rm` and runs podman once more, which would recreate the deleted folders.
    """

    def is_in_use() -> bool:
        for process in all_processes():
            with suppress(psutil.Error):
                if str(runroot) in process.cmdline():
                    return True
        return False

    deadline = time.monotonic() + _CLEANUP_SECONDS
    while is_in_use() and time.monotonic() < deadline:
        time.sleep(0.05)


def environment() -> dict[str, str]:
    """Returns the environment of podman itself.

    An app's variables must never be added to it, because LD_PRELOAD would run the app's code outside the container.
    """
    # podman 5 would otherwise print a warning about the host in every app's output.
    return {"PODMAN_IGNORE_CGROUPSV1_WARNING": "1"} | {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith(("XDG_", "CONTAINERS_")) or name.upper().endswith("_PROXY")
    }


def limit_options(memory_bytes: int) -> list[str]:
    """Returns the options for the limits and the network of both builds and apps.

    The ulimits are explicit because podman's defaults may exceed our hard limits, and then no container starts.
    With --network=host, a container gets the network in which podman was started, which is the build's or app's own.
    """
    options = ["--network=host", "--cap-drop=NET_RAW", f"--memory={memory_bytes}", f"--memory-swap={memory_bytes}"]
    for name, kind, most in (("nofile", resource.RLIMIT_NOFILE, 65536), ("nproc", resource.RLIMIT_NPROC, 16384)):
        hard = resource.getrlimit(kind)[1]
        limit = most if hard == resource.RLIM_INFINITY else min(hard, most)
        options.append(f"--ulimit={name}={limit}:{limit}")
    return options


def prepare_run(podman: Podman, container: Container, variables: Mapping[str, str]) -> list[str]:
    """Returns the command that runs the container in the foreground."""
    podman.reset()
    (podman.scratch / "images").symlink_to(container.store)
    if container.program:
        (podman.scratch / "podman").symlink_to(container.program)
    lines: list[str] = []
    secrets: list[str] = []
    for name, value in variables.items():
        # An env file cannot hold a multi-line or very long value, so such a value is passed as a podman secret.
        if "\n" in value or "\r" in value or len(value.encode()) > 32768:
            podman.call("secret", "create", f"v{len(secrets)}", "-", text=value)
            secrets.append(f"--secret=v{len(secrets)},type=env,target={name}")
        else:
            lines.append(f"{name}={value}\n")
    (podman.scratch / "env").write_bytes("".join(lines).encode())
    return podman.command(
        f"--storage-opt=overlay.imagestore={podman.scratch}/images",
        *("run", f"--name={_NAME}", "--pull=never", "--log-driver=none", "--no-healthcheck"),
        *(f"--pidfile={podman.pid_file}", f"--env-file={podman.scratch}/env", *secrets),
        *container.options,
        container.image,
    )


def stop_command(podman: Podman, seconds: int) -> list[str]:
    """Returns the command that sends the image's STOPSIGNAL, and kills the container after `seconds`."""
    return podman.command(f"--storage-opt=overlay.imagestore={podman.scratch}/images", "stop", f"-t={seconds}", _NAME)
