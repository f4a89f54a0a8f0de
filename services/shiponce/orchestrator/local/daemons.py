"""Finds and ends the processes that outlive the orchestrator: gateways, supervisord and keepers. Everything blocks.

They are found by their command lines and working folders, because a pid file could be stale, missing or copied.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import filelock
import psutil
import structlog

from shiponce.orchestrator.disk.processes import is_alive
from shiponce.orchestrator.local import keeper
from shiponce.process_folders import is_folder_deleted, lost_folder, works_in
from shiponce.process_list import all_processes

log = structlog.get_logger()

SUPERVISORD_ARGUMENTS = ("-P", "-m", "supervisor.supervisord")
KEEPER_ARGUMENTS = ("-P", "-m", keeper.__name__)
GATEWAY_ARGUMENTS = ("run", "--adapter", "caddyfile", "--config")
LONGEST_STOP_SECONDS = 90  # A keeper stops its app within 60 seconds. This limit is for a keeper that hangs.
_GATEWAY_STOP_SECONDS = 10


class Kind(Enum):
    """The kinds of daemon."""

    GATEWAY = "gateway"
    SUPERVISORD = "supervisord"
    KEEPER = "keeper"

    @property
    def folder_name(self) -> str:
        """The folder, inside the data folder, in which this kind works."""
        return "gateway" if self is Kind.GATEWAY else "servers"


@dataclass(frozen=True)
class Daemon:
    """A running gateway, supervisord or keeper, and the data folder that it belongs to."""

    kind: Kind
    process: psutil.Process
    # The path of its configuration, as it was given. For a keeper it is `instances/<id>`.
    argument: Path
    # Where its data folder is now or, if that has been deleted, where it was last.
    data_dir: Path
    is_folder_deleted: bool

    @property
    def has_moved(self) -> bool:
        """Whether the path of its configuration no longer leads to its folder."""
        return self.argument.is_absolute() and lost_folder(self.process, self.argument.parent)


def find(kind: Kind, data_dir: Path) -> list[Daemon]:
    """Returns the daemons that work in this data folder, the oldest first."""
    return [each for each in _all() if each.kind is kind and works_in(each.process, data_dir / kind.folder_name)]


def instances_of_other_folders(data_dir: Path) -> set[str]:
    """Returns the ids of the instances of the other data folders on this machine whose apps are running."""
    folders, ids = set(), set()
    for each in _all():
        if each.kind.folder_name == "servers" and not works_in(each.process, data_dir / "servers"):
            # A keeper is listed because its folder may be gone, and the folder because a keeper may be restarting.
            folders.add(each.data_dir)
            ids.update([each.argument.name] if each.kind is Kind.KEEPER else [])
    for folder in folders - {data_dir.resolve()}:
        with suppress(OSError):
            ids.update(path.name for path in (folder / "servers/instances").iterdir())
    return ids


def end_stale(data_dir: Path) -> None:
    """Ends the daemons of a folder that this one has replaced, as by a restore or a move between file systems."""
    data_dir = data_dir.resolve()
    by_folder = defaultdict(list)
    for each in _all():
        if not works_in(each.process, data_dir / each.kind.folder_name):
            by_folder[each.data_dir, each.is_folder_deleted].append(each)
    for (folder, is_deleted), daemons in by_folder.items():
        if _was_replaced_by(data_dir, daemons) and (is_deleted or not is_in_use(folder)):
            log.warning("ending the gateway and apps of a data folder that was replaced", folder=str(folder))
            _end_all(daemons)


def _was_replaced_by(data_dir: Path, daemons: list[Daemon]) -> bool:
    """Decides for the daemons of one other folder."""
    configured = [each for each in daemons if each.argument.is_absolute()]
    if configured and all(each.argument.parents[1] == data_dir and each.has_moved for each in configured):
        return True
    # A deleted folder can serve nobody, so it is enough that it was at this path or that this folder is a copy of it.
    return daemons[0].is_folder_deleted and any(
        each.data_dir == data_dir or (each.kind is not Kind.SUPERVISORD and _has_copy_of_file(data_dir, each))
        for each in daemons
    )


def _has_copy_of_file(data_dir: Path, daemon: Daemon) -> bool:
    """An instance's id is random, and a gateway's configuration is named by a hash that covers its address."""
    name = daemon.argument if daemon.kind is Kind.KEEPER else daemon.argument.name
    return (data_dir / daemon.kind.folder_name / name).exists()


def is_in_use(data_dir: Path) -> bool:
    """Returns whether an orchestrator runs from this folder."""
    lock_file = data_dir / "apps" / "lock"
    if not lock_file.exists():
        return False
    try:
        with filelock.FileLock(lock_file, blocking=False):
            return False
    except filelock.Timeout:
        return True


def _end_all(daemons: list[Daemon]) -> None:
    folder, is_deleted = daemons[0].data_dir, daemons[0].is_folder_deleted

    def find_keepers() -> list[Daemon]:
        # They are listed again, because supervisord may have started one more before it was killed.
        same_folder = [each for each in _all() if (each.data_dir, each.is_folder_deleted) == (folder, is_deleted)]
        return [each for each in same_folder if each.kind is Kind.KEEPER]

    end_gateways(each for each in daemons if each.kind is Kind.GATEWAY)
    for each in end_servers([each for each in daemons if each.kind is Kind.SUPERVISORD], find_keepers):
        keeper.clear(folder / "servers" / each.argument)


def end_gateways(gateways: Iterable[Daemon]) -> None:
    """Ends gateways, each of which gives its requests in flight a few seconds."""
    processes = [each.process for each in gateways]
    _signal_and_wait(processes, _terminate, _GATEWAY_STOP_SECONDS)
    _signal_and_wait(processes, psutil.Process.kill, _GATEWAY_STOP_SECONDS)


def end_servers(supervisors: Iterable[Daemon], find_keepers: Callable[[], list[Daemon]]) -> list[Daemon]:
    """Ends supervisord, and then gracefully stops all apps in parallel. Returns the keepers that were running."""
    # supervisord is killed, because on SIGTERM it would stop the apps one after another.
    _signal_and_wait([each.process for each in supervisors], psutil.Process.kill, LONGEST_STOP_SECONDS)
    keepers = find_keepers()
    _signal_and_wait([each.process for each in keepers], _terminate, LONGEST_STOP_SECONDS)
    _signal_and_wait([each.process for each in find_keepers()], psutil.Process.kill, LONGEST_STOP_SECONDS)
    return keepers


def _terminate(process: psutil.Process) -> None:
    process.terminate()
    process.resume()  # A suspended process would not act on the signal.


def _signal_and_wait(processes: list[psutil.Process], send: Callable[[psutil.Process], None], seconds: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            send(process)
    deadline = time.monotonic() + seconds
    while any(map(holds_files, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def holds_files(process: psutil.Process) -> bool:
    """Unlike `is_alive`, this is true for a process that shows as a zombie while its other threads hold its ports."""
    try:
        return is_alive(process) or (process.is_running() and process.num_threads() > 1)
    except psutil.Error:
        return False


def _all() -> list[Daemon]:
    found = []
    for process in all_processes():
        with suppress(psutil.Error):
            if (recognised := _recognise(process.cmdline())) and os.getuid() in (process.uids().real, 0):
                (kind, argument), folder = recognised, Path(process.cwd())
                if is_alive(process):
                    found.append(Daemon(kind, process, argument, folder.parent, is_folder_deleted(process)))
    # Between fork and exec, a new keeper has supervisord's command line. Sorting by age puts the real one first.
    return sorted(found, key=lambda each: (each.process.create_time(), each.process.pid))


def _recognise(command: list[str]) -> tuple[Kind, Path] | None:
    arguments, last = tuple(command[1:-1]), Path(command[-1] if command else "")
    if arguments == KEEPER_ARGUMENTS and last.parent == Path("instances"):
        return Kind.KEEPER, last
    for kind, expected in ((Kind.GATEWAY, GATEWAY_ARGUMENTS), (Kind.SUPERVISORD, (*SUPERVISORD_ARGUMENTS, "-c"))):
        if arguments == expected and last.is_absolute() and last.parent.name == kind.folder_name:
            return kind, last
    return None
