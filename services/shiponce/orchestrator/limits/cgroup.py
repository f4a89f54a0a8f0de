"""The cgroup of one command. On v1 it is a folder for each controller, and on v2 one folder for all of them."""

import os
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.limits import hierarchy
from shiponce.orchestrator.limits.spec import Limits

_REMOVE_SECONDS = 10


class Cgroup:
    """Has the kernel enforce a command's limits, as far as this host allows. No method raises if it does not."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        name = f"shiponce-{limits.kind}-{os.getpid()}-{os.urandom(4).hex()}"
        wanted = {"memory": limits.memory_bytes, "pids": limits.processes, "cpu": limits.cpu_weight}
        parents = {each: parent for each, parent in hierarchy.find().parents.items() if wanted[each]}
        self._folders = {controller: parent / name for controller, parent in parents.items()}
        self._on_v2 = {controller for controller, parent in parents.items() if hierarchy.is_v2(parent)}

    def create(self) -> None:
        """Creates the cgroup and sets its limits. It is safe to repeat."""
        for controller, folder in self._folders.items():
            with suppress(OSError):
                folder.mkdir(exist_ok=True)
            for name, value in self._values(controller).items():
                with suppress(OSError):  # A kernel that does not account for swap has no file for it.
                    (folder / name).write_text(str(value))

    def _values(self, controller: str) -> dict[str, int]:
        """Returns the value to write to each of a controller's files. The first is the limit itself."""
        memory, weight, on_v2 = self._limits.memory_bytes, self._limits.cpu_weight, controller in self._on_v2
        if controller == "pids":
            return {"pids.max": self._limits.processes}
        if controller == "cpu":
            return {"cpu.weight": weight} if on_v2 else {"cpu.shares": cpu_shares(weight)}
        if on_v2:
            return {"memory.max": memory, "memory.swap.max": 0}
        return {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory}

    def join_files(self) -> list[Path]:
        """Returns the files to which a process writes its id to enter the cgroup."""
        return sorted({folder / "cgroup.procs" for folder in self._folders.values() if folder.exists()})

    def add(self, pids: set[int]) -> None:
        for file in self.join_files():
            with suppress(OSError):  # One of the processes may have ended. The caller will try again.
                for pid in pids - set(map(int, file.read_text().split())):
                    file.write_text(str(pid))

    def pids(self) -> set[int]:
        return {int(pid) for controller in self._folders for pid in self._read(controller, "cgroup.procs").split()}

    def is_complete(self) -> bool:
        """Returns False if this host has no usable controller for the limit on memory or on processes."""
        return self._hard_limits().keys() <= self._folders.keys()

    def is_intact(self, pid: int) -> bool:
        """Returns whether the cgroup still has its limits and this process.

        When the systemd unit restarts, v2's controllers are disabled for a while. On v1, systemd moves every process
        back to the unit's own cgroup.
        """
        return all(
            0 < self._number(controller, file) <= limit and str(pid) in self._read(controller, "cgroup.procs").split()
            for controller, (file, limit) in self._hard_limits().items()
            if controller in self._folders
        )

    def _hard_limits(self) -> dict[str, tuple[str, int]]:
        first_values = {controller: next(iter(self._values(controller).items())) for controller in ("memory", "pids")}
        return {controller: (file, limit) for controller, (file, limit) in first_values.items() if limit}

    def ran_out_of_memory(self) -> bool:
        """Returns whether the kernel killed a process because of this cgroup's own limit.

        The count of kills is not enough alone, because it includes those for which the whole host was short of memory.
        """
        if "memory" in self._on_v2:
            return all(self._count("memory", "memory.events", key) for key in ("oom_kill", "oom"))
        peak = max(self._number("memory", f"memory{part}.max_usage_in_bytes") for part in ("", ".memsw"))
        return self._count("memory", "memory.oom_control", "oom_kill") > 0 and peak > self._limits.memory_bytes * 0.9

    def ran_out_of_processes(self) -> bool:
        # The count of refusals misses those in a cgroup that podman made inside this one, and includes those for
        # which a cgroup above was full. The peak has neither fault, but kernels before 6.1 lack it.
        if peak := self._number("pids", "pids.peak"):
            return peak >= self._limits.processes
        return self._count("pids", "pids.events", "max") > 0

    def remove(self) -> None:
        for folder in set(self._folders.values()):
            hierarchy.remove(folder, _REMOVE_SECONDS)

    def _read(self, controller: str, name: str) -> str:
        try:
            return (self._folders[controller] / name).read_text()
        except (KeyError, OSError):
            return ""

    def _number(self, controller: str, name: str) -> int:
        text = self._read(controller, name).strip()
        return int(text) if text.isdecimal() else 0

    def _count(self, controller: str, name: str, key: str) -> int:
        return int(dict(line.split() for line in self._read(controller, name).splitlines()).get(key, 0))


def cpu_shares(weight: int) -> int:
    """Converts a weight of v2, whose default is 100, to the shares of v1 and podman, whose default is 1024."""
    return weight * 1024 // 100
