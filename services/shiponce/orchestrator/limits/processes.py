"""Measures a command's processes through /proc. A process that has ended, or cannot be inspected, counts as nothing."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path


def family(pid: int) -> set[int]:
    """Returns a process and its descendants.

    psutil would read every process of the host for this, which is too slow for each app's keeper to do regularly.
    """
    found, waiting = set(), [pid]
    while waiting:
        found.add(pid := waiting.pop())
        for thread in _names(f"/proc/{pid}/task"):
            waiting += set(map(int, _read(f"/proc/{pid}/task/{thread}/children").split())) - found
    return found


def thread_count(pids: Collection[int]) -> int:
    return sum(len(_names(f"/proc/{pid}/task")) for pid in pids)


def use_more_memory(pids: Collection[int], limit: int) -> bool:
    """Returns whether the processes' own memory and their files in memory add up to more than `limit` bytes."""
    left = limit - tmpfs_bytes(pids)
    # The first sum counts a page once for each process that shares it. The second does not, but is slow to read.
    return _sum(pids, "status", "RssAnon:") > left and _sum(pids, "smaps_rollup", "Pss_Anon:") > left


def _sum(pids: Collection[int], file: str, key: str) -> int:
    lines = (line for pid in pids for line in _read(f"/proc/{pid}/{file}").splitlines())
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def tmpfs_bytes(pids: Collection[int]) -> int:
    """Returns the size of the files in the sandbox's own in-memory file systems, such as /tmp and /dev/shm."""
    seen = {device for device, _ in _tmpfs_mounts(os.getpid())}
    namespaces, total = set(), 0
    for pid in pids:
        with suppress(OSError):
            if (namespace := Path(f"/proc/{pid}/ns/mnt").readlink()) in namespaces:
                continue
            namespaces.add(namespace)
            for device, mount_point in _tmpfs_mounts(pid):
                path = Path(f"/proc/{pid}/root{mount_point}")
                with suppress(OSError):
                    # Another mount may hide this one, as happens while the sandbox is being set up.
                    if device not in seen and path.stat().st_dev == device:
                        seen.add(device)
                        usage = os.statvfs(path)
                        total += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return total


def _tmpfs_mounts(pid: int) -> Iterator[tuple[int, str]]:
    for line in _read(f"/proc/{pid}/mountinfo").splitlines():
        if " - tmpfs " in line:
            _, _, device, _, mount_point, *_ = line.split(" ")
            yield os.makedev(*map(int, device.split(":"))), mount_point


def deleted_file_bytes(pids: Collection[int], device: int) -> int:
    """Returns the size of the files on this device that have been deleted, but take space because they are open."""
    sizes = {}
    for pid in pids:
        for descriptor in _names(f"/proc/{pid}/fd"):
            with suppress(OSError):
                file = Path(f"/proc/{pid}/fd/{descriptor}").stat()
                if stat.S_ISREG(file.st_mode) and not file.st_nlink and file.st_dev == device:
                    sizes[file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (much faster)
    except OSError:
        return []


def _read(file: str) -> str:
    try:
        return os.fsdecode(Path(file).read_bytes())
    except OSError:
        return ""
