"""Runs supervisord, which keeps the apps running. It outlives the orchestrator, and the next orchestrator adopts it."""

import asyncio
import http.client
import os
import secrets
import shlex
import socket
import subprocess
import sys
import threading
import time
import xmlrpc.client
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from cryptography.fernet import Fernet, InvalidToken
from supervisor.xmlrpc import Faults

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.processes import is_alive
from shiponce.orchestrator.local import daemons, keeper, podman
from shiponce.orchestrator.local.daemons import KEEPER_ARGUMENTS, LONGEST_STOP_SECONDS, SUPERVISORD_ARGUMENTS, Kind
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError

_START_SECONDS = 60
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
        for found in daemons.find(Kind.SUPERVISORD, self._data_dir):
            # After a move, supervisord and its keepers would go on using the folder's old path.
            if not found.has_moved and self._attach(found.process):
                return
        stop_all(self._data_dir)  # If the previous supervisord was killed, its keepers are still running.
        (self._folder / "socket").unlink(missing_ok=True)
        self._configure(set())
        inherited = {name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
        self._child = subprocess.Popen(
            [sys.executable, *SUPERVISORD_ARGUMENTS, "-c", self._folder / "supervisord.conf"],
            cwd=self._folder,
            env={
                **podman.environment(),
                **inherited,
                "PYTHONUTF8": "1",
                keeper.KEY: Fernet.generate_key().decode(),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # supervisord reports here that it cannot write its log, and exits if that fails too, as on a full disk.
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if not self._attach(psutil.Process(self._child.pid)):
            raise SetupError(
                f"supervisord did not start. To see why, run `{shlex.quote(sys.executable)} -m supervisor.supervisord "
                f"-c supervisord.conf` in {self._folder}."
            )

    def _attach(self, process: psutil.Process) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while is_alive(process) and time.monotonic() < deadline:
            with suppress(OSError, psutil.Error, xmlrpc.client.Error, http.client.HTTPException):
                try:
                    self._call("getAllProcessInfo", process=process)
                except (FileNotFoundError, ConnectionRefusedError):
                    if time.time() > process.create_time() + _START_SECONDS:
                        return False  # Its socket has been deleted or replaced, as by a restore.
                    raise
                self._key, self._process = process.environ()[keeper.KEY], process
                return True
            time.sleep(0.02)
        return False

    def programs(self) -> set[str]:
        """Returns the names of the programs that supervisord has. This method blocks."""
        return {program["name"] for program in self._call("getAllProcessInfo")}

    def has_program(self, name: str) -> bool:
        """Unlike `programs`, this is quick however many there are. This method blocks."""
        try:
            self._call("getProcessInfo", name)
        except xmlrpc.client.Fault as fault:
            if fault.faultCode == Faults.BAD_NAME:
                return False
            raise
        return True

    def has_launch_file(self, name: str) -> bool:
        """Returns False too for a restored file that an earlier supervisord's key encrypted. This method blocks."""
        try:
            Fernet(self._key).decrypt((self._folder / "instances" / name / "launch").read_bytes())
        except (FileNotFoundError, InvalidToken):
            return False
        return True

    def write_launch_file(self, name: str, spec: keeper.RunSpec) -> None:
        """Stores what an instance's keeper is to run, encrypted with this supervisord's key. This method blocks."""
        folder = self._folder / "instances" / name
        files.overwrite(folder / "launch", spec.seal(self._key))
        keeper.forget_exit(folder)

    def start(self, names: list[str]) -> None:
        """Adds the programs of instances whose launch files are written. It blocks, but does not wait for the apps."""
        if not names:
            return
        with self._configuring:
            self._configure(set(names))
            self._call("reloadConfig")
            for name in names:
                self._call("addProcessGroup", name)

    def restart(self, name: str, kill: bool = False) -> None:
        """Signals a program's keeper to stop its app. supervisord then starts a new keeper. This method blocks."""
        try:
            self._call("signalProcess", name, "KILL" if kill else "TERM")
        except xmlrpc.client.Fault as fault:
            if fault.faultCode not in (Faults.BAD_NAME, Faults.NOT_RUNNING):
                raise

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
        command = shlex.join([sys.executable, *KEEPER_ARGUMENTS]).replace("%", "%%")
        programs = [
            _PROGRAM_CONFIG.format(name=name, command=command, stop_seconds=LONGEST_STOP_SECONDS) for name in names
        ]
        files.overwrite(self._folder / "supervisord.conf", (_MAIN_CONFIG + "".join(programs)).encode())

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
    instances = folder_in(data_dir) / "instances"
    daemons.end_servers(daemons.find(Kind.SUPERVISORD, data_dir), lambda: daemons.find(Kind.KEEPER, data_dir))
    # What is left of an instance is found by its id, which the original of a copied folder may be using.
    for name in set(files.names_in(instances)) - daemons.instances_of_other_folders(data_dir):
        keeper.clear(instances / name)


def rename_copied_instances(data_dir: Path) -> None:
    """Gives new ids to the instances that also run from another folder, of which this one is therefore a copy.

    Call it before the instances are loaded. This function blocks.
    """
    instances = folder_in(data_dir) / "instances"
    own = {each.argument.name for each in daemons.find(Kind.KEEPER, data_dir)}
    for name in (set(files.names_in(instances)) - own) & daemons.instances_of_other_folders(data_dir):
        (instances / name / "pid").unlink(missing_ok=True)
        (instances / name).rename(instances / secrets.token_hex(8))
