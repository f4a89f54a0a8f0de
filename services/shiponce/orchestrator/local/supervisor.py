"""Runs supervisord, which keeps the apps running. It outlives the orchestrator, and the next orchestrator adopts it."""

import asyncio
import http.client
import os
import shlex
import socket
import subprocess
import sys
import threading
import time
import xmlrpc.client
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from cryptography.fernet import Fernet
from supervisor.xmlrpc import Faults

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.processes import is_alive
from shiponce.orchestrator.local import keeper, podman
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError

_START_SECONDS = 60
_LONGEST_STOP_SECONDS = 90  # A keeper stops its app within 60 seconds. This limit is for a keeper that hangs.
_SUPERVISORD = ("-P", "-m", "supervisor.supervisord")
_KEEPER = ("-P", "-m", keeper.__name__)
# A socket's path has a length limit that the data folder's path may exceed, so it is given through /proc.
_SOCKET = "/proc/self/cwd/socket" if sys.platform == "linux" else "socket"

_MAIN_CONFIG = f"""
[supervisord]
nodaemon=true
silent=true
logfile=supervisord.log
logfile_maxbytes=5MB
logfile_backups=1
childlogdir=.
[unix_http_server]
file={_SOCKET}
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
"""
# With startsecs=0, supervisord never counts an exit as a failed start, so it never gives up on a program. The keeper
# itself pauses between quick exits.
_PROGRAM_CONFIG = """
[program:{name}]
command={command} instances/{name}
startsecs=0
startretries=1000000
autorestart=true
stopwaitsecs={stop_seconds}
redirect_stderr=true
stdout_logfile=instances/{name}/keeper.log
stdout_logfile_maxbytes=100KB
stdout_logfile_backups=1
"""


def folder_in(data_dir: Path) -> Path:
    return data_dir.resolve() / "servers"


class Supervisor:
    """Controls the data folder's supervisord. Each instance is one supervisord program, named by the instance's id."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir, self._folder = data_dir, folder_in(data_dir)
        self._process: psutil.Process | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._key = ""
        self._configuring = threading.Lock()

    def is_running(self) -> bool:
        return self._process is not None and is_alive(self._process)

    def forget(self) -> None:
        """Makes `is_running` return False until supervisord has been adopted again."""
        self._process = None

    def adopt_or_start(self) -> None:
        """Connects to the running supervisord, or starts one. This method blocks."""
        if self._child:
            self._child.poll()
        for process in _find_processes(self._folder, _SUPERVISORD):
            if self._attach(process):
                return
        stop_all(self._data_dir)  # If the previous supervisord was killed, its keepers are still running.
        (self._folder / "socket").unlink(missing_ok=True)
        self._configure(set())
        inherited = {name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
        with (self._folder / "start.log").open("wb") as output:
            self._child = subprocess.Popen(
                [sys.executable, *_SUPERVISORD, "-c", self._folder / "supervisord.conf"],
                cwd=self._folder,
                env={
                    **podman.environment(),
                    **inherited,
                    "PYTHONUTF8": "1",
                    keeper.KEY: Fernet.generate_key().decode(),
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if not self._attach(psutil.Process(self._child.pid)):
            raise SetupError(f"supervisord did not start. Its logs are in {self._folder}.")

    def _attach(self, process: psutil.Process) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while is_alive(process) and time.monotonic() < deadline:
            with suppress(OSError, psutil.Error, xmlrpc.client.Error, http.client.HTTPException):
                self._call("getAllProcessInfo", process=process)
                self._key, self._process = process.environ()[keeper.KEY], process
                return True
            time.sleep(0.02)
        return False

    def programs(self) -> set[str]:
        """Returns the names of the programs that supervisord has. This method blocks."""
        return {program["name"] for program in self._call("getAllProcessInfo")}

    def write_launch_file(self, name: str, spec: keeper.RunSpec) -> None:
        """Stores what an instance's keeper is to run, encrypted with this supervisord's key. This method blocks."""
        folder = self._folder / "instances" / name
        (folder / "launch").write_bytes(spec.seal(self._key))
        (folder / "exit").unlink(missing_ok=True)

    def start(self, names: list[str]) -> None:
        """Adds the programs of instances whose launch files are written. It blocks, but does not wait for the apps."""
        if not names:
            return
        with self._configuring:
            self._configure(set(names))
            self._call("reloadConfig")
            for name in names:
                self._call("addProcessGroup", name)

    async def stop(self, name: str) -> None:
        """Stops and removes a program, and returns once none of its processes is running."""
        while not await in_thread(self._try_to_remove, name):
            await asyncio.sleep(0.05)
        await in_thread(keeper.clear, self._folder / "instances" / name)

    def _try_to_remove(self, name: str) -> bool:
        try:
            self._call("removeProcessGroup", name)
        except xmlrpc.client.Fault as fault:
            if fault.faultCode == Faults.STILL_RUNNING:
                if self._call("getProcessInfo", name)["statename"] != "STOPPING":
                    with suppress(xmlrpc.client.Fault):  # The program may have exited since the previous call.
                        self._call("stopProcess", name, False)
                return False
            if fault.faultCode != Faults.BAD_NAME:
                raise
        return True

    def _configure(self, names: set[str]) -> None:
        """Writes a configuration with only the programs that are being added.

        supervisord keeps the programs that it already has, and would be slow to reread all of them.
        """
        command = shlex.join([sys.executable, *_KEEPER]).replace("%", "%%")
        programs = [
            _PROGRAM_CONFIG.format(name=name, command=command, stop_seconds=_LONGEST_STOP_SECONDS) for name in names
        ]
        (self._folder / "supervisord.conf").write_text(_MAIN_CONFIG + "".join(programs), encoding="utf-8")

    def _call(self, method: str, *arguments: object, process: psutil.Process | None = None) -> Any:
        process = process or self._process
        if not process:
            raise OSError("supervisord is not running")
        path = f"/proc/{process.pid}/cwd/socket" if sys.platform == "linux" else str(self._folder / "socket")
        with xmlrpc.client.ServerProxy("http://supervisord", _Transport(path)) as proxy:
            return getattr(proxy.supervisor, method)(*arguments)


class _Transport(xmlrpc.client.Transport):
    """XML-RPC over a unix socket, which apps cannot reach. Unlike supervisor's own transport, it has a timeout."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def make_connection(self, host: Any) -> http.client.HTTPConnection:
        connection = super().make_connection(host)
        if not connection.sock:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_START_SECONDS)
            connection.sock.connect(self._path)
        return connection


def stop_all(data_dir: Path) -> None:
    """Stops supervisord, and then gracefully stops all apps in parallel. This function blocks."""
    folder = folder_in(data_dir)
    if not folder.is_dir():
        return
    # supervisord is killed, because on SIGTERM it would stop the apps one after another.
    _end_processes(_find_processes(folder, _SUPERVISORD), psutil.Process.kill)
    _end_processes(_find_processes(folder, _KEEPER), psutil.Process.terminate)
    _end_processes(_find_processes(folder, _KEEPER), psutil.Process.kill)
    for name in files.names_in(folder / "instances"):
        keeper.clear(folder / "instances" / name)


def _find_processes(folder: Path, arguments: tuple[str, ...]) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if tuple(process.cmdline()[1:4]) == arguments and process.cwd() == str(folder) and is_alive(process):
                found.append(process)
    # Between fork and exec, a new keeper has supervisord's command line. Sorting by age puts the real one first.
    return sorted(found, key=psutil.Process.create_time)


def _end_processes(processes: list[psutil.Process], send_signal: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            send_signal(process)
    deadline = time.monotonic() + _LONGEST_STOP_SECONDS
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
