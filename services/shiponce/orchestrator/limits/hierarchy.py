"""Finds where this process may create cgroups, and removes the ones that a killed process left. Everything blocks.

All of them are direct children of the cgroup in which the orchestrator was started:

shiponce-services                  the orchestrator, the gateway, supervisord and the keepers; only on cgroup v2
shiponce-<kind>-<pid>-<random>     one command of a build, or one run of an app. <pid> is the process that watches it
"""

import json
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

CONTROLLERS = ("memory", "pids", "cpu")
_SERVICES = "shiponce-services"
_RECORD = "cgroups.json"
_SYSTEMD_RUNS = Path("/run/systemd/system")
_ADVICE = (
    "Run `shiponce down`, and start it under the supplied systemd unit, or with `systemd-run --user --scope -p "
    "Delegate=yes` in front (as root, without --user). On cgroup v1, it needs root or that unit."
)


@dataclass(frozen=True)
class Hierarchy:
    """The folder in which to create cgroups for each usable controller, and why any other cannot be used."""

    parents: dict[str, Path] = field(default_factory=dict)
    reason: str = ""

    def warning(self) -> str:
        """Says what is not enforced and what to do about it. It is empty if every controller can be used."""
        effects = {
            "memory": "memory is only measured twice a second",
            "pids": "processes are only counted twice a second",
            "cpu": "CPU is not shared by weight",
        }
        if not (lost := [effect for name, effect in effects.items() if name not in self.parents]):
            return ""
        if sys.platform != "linux":
            return "cgroups exist only on Linux, so builds and apps have no limit on memory, processes or CPU share."
        return (
            f"The orchestrator cannot use cgroups ({self.reason}), so {', '.join(lost)}. One build or app can then "
            f"slow down or exhaust this host before it is stopped. {_ADVICE}"
        )


def find() -> Hierarchy:
    """Looks at this process's own cgroups. It changes nothing."""
    try:
        own = _own_cgroups()
    except OSError as error:
        return Hierarchy(reason=f"{error.filename} cannot be read")
    parents, reason = {}, ""
    for controller in CONTROLLERS:
        folder = own.get(controller) or own.get("")
        if folder and folder.name == _SERVICES:
            folder = folder.parent
        if not folder:
            reason = f"the {controller} controller is not mounted"
        elif not os.access(folder, os.W_OK):
            reason = f"it may not write to {folder}"
        elif is_v2(folder) and not _is_delegated(folder):
            reason = f"systemd has not delegated {folder} to it"
        elif is_v2(folder) and controller not in (folder / "cgroup.controllers").read_text().split():
            reason = f"{folder} has no {controller} controller"
        else:
            parents[controller] = folder
    return Hierarchy(parents, reason)


def is_v2(folder: Path) -> bool:
    return (folder / "cgroup.controllers").exists()


def _own_cgroups() -> dict[str, Path]:
    """Returns the folder of this process's cgroup for each v1 controller, and under the empty name for v2."""
    paths: dict[str, Path] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        for controller in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if controller in paths and paths[controller].is_relative_to(root) and ".." not in paths[controller].parts:
                folders[controller] = mount_point / paths[controller].relative_to(root)
    return folders


def _is_delegated(folder: Path) -> bool:
    """Returns False if systemd manages this cgroup. Enabling controllers in one can keep its unit from restarting."""
    if not _SYSTEMD_RUNS.exists():
        return True
    # A user's own systemd may mark nothing. A scope of `systemd-run --user` is for one command, and never restarts.
    if folder.match("run-*.scope") and any(parent.match("user@*.service") for parent in folder.parents):
        return True
    # systemd marks a delegated cgroup with an attribute. Before version 251, only its new owner shows it to a user.
    for attribute in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(folder, attribute) == b"1"
    return folder.stat().st_uid != folder.parent.stat().st_uid


def prepare(data_dir: Path) -> str:
    """Makes the orchestrator's cgroup ready for children. Returns a warning, or nothing if cgroups can be used."""
    found = find()
    on_v2 = {controller: folder for controller, folder in found.parents.items() if is_v2(folder)}
    for folder in set(on_v2.values()):
        try:
            _enable_controllers(folder, list(on_v2))
        except OSError as error:
            found = Hierarchy(reason=f"controllers cannot be enabled in {folder}: {error.strerror}")
    # `down` and `doctor` run in other cgroups, so they need a record. Apps may still run where an earlier start was.
    earlier = [folder for folder in _recorded_parents(data_dir) if any(folder.glob("shiponce-*"))]
    parents = sorted({*earlier, *found.parents.values()})
    record = {"parents": list(map(str, parents)), "warning": found.warning()}
    if record != _read_record(data_dir):
        with suppress(OSError):  # The orchestrator must start on a full disk.
            (data_dir / _RECORD).write_text(json.dumps(record))
    remove_abandoned(parents)
    return found.warning()


def _enable_controllers(folder: Path, controllers: list[str]) -> None:
    """On v2, only the root cgroup can both hold processes and have children with limits. So ours move to a child.

    That child keeps the default CPU weight, because its keepers and workers do as much work as apps and builds print.
    """
    is_root = not (folder / "cgroup.type").exists()
    services = folder / _SERVICES
    for _ in range(100):  # A process that has not been moved yet may start another.
        if is_root or not (pids := (folder / "cgroup.procs").read_text().split()):
            break
        services.mkdir(exist_ok=True)
        for pid in pids:
            with suppress(ProcessLookupError):
                (services / "cgroup.procs").write_text(pid)
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def recorded_warning(data_dir: Path) -> str | None:
    """Returns what `prepare` last returned for this data folder, or None if that is not known."""
    warning = _read_record(data_dir).get("warning")
    return warning if isinstance(warning, str) else None


def _read_record(data_dir: Path) -> dict[str, str | list[str]]:
    try:
        return dict(json.loads((data_dir / _RECORD).read_bytes()))
    except (OSError, ValueError):
        return {}


def _recorded_parents(data_dir: Path) -> list[Path]:
    return [Path(folder) for folder in _read_record(data_dir).get("parents", [])]


def remove_abandoned(parents: list[Path] | None = None) -> None:
    """Removes the empty cgroups whose watching process has died. `parents` defaults to those that `find` returns."""
    for parent in set(find().parents.values() if parents is None else parents):
        for folder in parent.glob("shiponce-*"):
            owner = re.fullmatch(r"shiponce-\w+-(\d+)-\w+", folder.name)
            if owner and not _is_running(int(owner[1])):
                remove(folder, seconds=0.2)  # Its processes may have been killed only a moment ago.


def remove_all(data_dir: Path) -> None:
    """Removes what is left of a data folder's cgroups, once its builds and apps have been stopped."""
    parents = _recorded_parents(data_dir)
    remove_abandoned(parents)
    for parent in parents:
        with suppress(OSError):  # It is still in use if `shiponce dev` is the caller, and then goes with its scope.
            (parent / _SERVICES).rmdir()


def remove(folder: Path, seconds: float) -> None:
    """Removes a cgroup and those that podman made inside it. It waits up to `seconds` for their processes to end."""
    deadline = time.monotonic() + seconds
    while True:
        for each, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):
                Path(each).rmdir()
        if not folder.exists() or time.monotonic() > deadline:
            return
        time.sleep(0.01)


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
