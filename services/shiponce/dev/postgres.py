"""The database that `shiponce dev` runs: a real PostgreSQL server that keeps all its files in the data folder."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

import asyncpg
import psutil

from shiponce import programs
from shiponce.dev import running
from shiponce.problems import SetupError
from shiponce.process_folders import is_hidden, lost_folder, works_in
from shiponce.process_list import all_processes

_START_SECONDS = 120
_STOP_SECONDS = 30
_STARTED_IN = "STARTED_IN_FOLDER"  # This variable tells where a server's folder was when it started.
_ADVICE = "Correct that, or set SHIPONCE_DATABASE_URL to a PostgreSQL database of your own."


class Postgres:
    """One PostgreSQL server, run as a child process. Every method blocks.

    It listens only on loopback, and requires a password, which is in a file that only this user can read.
    """

    def __init__(self, data_dir: Path, port: int | None = None, max_connections: int = 200) -> None:
        self._folder = data_dir / "postgres"
        self._cluster = self._folder / "cluster"
        self._max_connections = max_connections
        self.port = port or unused_port()
        self.log = data_dir / "logs" / "postgres.log"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def url(self, database: str = "postgres") -> str:
        password = (self._folder / "password").read_text()
        return f"postgresql://shiponce:{password}@127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        """Starts the server, and returns once it accepts connections. The first start creates the database."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        if not self._cluster.exists():
            self._create()
        server = programs.find("postgres", major_version=(self._cluster / "PG_VERSION").read_text().strip())
        options = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": self._max_connections,
        }
        self.process = self._spawn(server, self._cluster, [f"--{name}={value}" for name, value in options.items()])
        try:
            # asyncio.run is called in another thread, because this one may already be running an event loop.
            with ThreadPoolExecutor(1) as thread:
                deadline = time.monotonic() + _START_SECONDS
                while not thread.submit(asyncio.run, _accepts_connections(self.url())).result():
                    if self.process.poll() is not None or time.monotonic() > deadline:
                        raise self.failure("PostgreSQL did not start")
                    time.sleep(0.05)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Shuts the server down cleanly, or kills it if that takes too long."""
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(signal.SIGINT)  # SIGTERM would wait for every client to disconnect.
            try:
                self.process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        """Ends every process of the server at once, as a crash would."""
        processes = self._signal_all(signal.SIGKILL)
        if self.process:
            self.process.wait()
        # A new server refuses to start while a process of the old one holds its shared memory.
        running.stop_processes(processes, signal.SIGKILL, _STOP_SECONDS)

    def freeze(self) -> None:
        """Suspends every process of the server, so that it keeps its connections and answers nothing."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        """Resumes the server after `freeze`."""
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number: signal.Signals) -> list[psutil.Process]:
        """Signals the server and its children, and returns them.

        Each child has a session of its own, so a signal to the server's process group would miss them.
        """
        if not self.process or self.process.poll() is not None:
            return []
        server = psutil.Process(self.process.pid)
        server.suspend()  # This keeps it from starting another child while they are listed.
        processes = [*server.children(recursive=True), server]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    def _create(self) -> None:
        """Runs initdb in a temporary folder and renames it, so that an interrupted run leaves no partial database."""
        initdb = programs.find("postgres").with_name("initdb")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        password = secrets.token_urlsafe(24)
        (self._folder / "password").touch(mode=0o600)
        (self._folder / "password").write_text(password)
        draft = self._folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        (draft / "cluster").mkdir(mode=0o700, parents=True)
        (draft / "password").write_text(password)
        if user := _server_user():
            for path in (draft, *draft.iterdir()):
                os.chown(path, user.pw_uid, user.pw_gid)
        options = ["--username=shiponce", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        self.process = self._spawn(initdb, draft, [*options, "--pwfile={folder}/password"], data="{folder}/cluster")
        try:
            if self.process.wait():
                raise self.failure("Could not create the database")
        finally:
            self.stop()
        (draft / "cluster").rename(self._cluster)
        shutil.rmtree(draft)

    def _spawn(
        self, program: Path, folder: Path, options: list[str], data: str = "{folder}"
    ) -> subprocess.Popen[bytes]:
        """Starts a PostgreSQL program. In `options` and `data`, "{folder}" stands for the path of `folder`."""
        # Under root the server runs as another user, who may lack the right to enter the folders above its own.
        # It reaches its folder through an inherited file descriptor instead, so no permissions have to change.
        user = _server_user(self._cluster)
        descriptor = os.open(folder, os.O_RDONLY)
        folder_path = f"/proc/self/fd/{descriptor}" if user and Path("/proc/self/fd").is_dir() else str(folder)
        try:
            with self.log.open("ab") as log:
                return subprocess.Popen(
                    [program, *(argument.format(folder=folder_path) for argument in ["-D", data, *options])],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={"PATH": os.defpath, "LC_ALL": "C", _STARTED_IN: str(folder.resolve())},
                    pass_fds=[descriptor],
                    start_new_session=True,
                    user=user.pw_uid if user else None,
                    group=user.pw_gid if user else None,
                    extra_groups=[] if user else None,
                )
        except OSError as error:
            raise SetupError(f"Cannot run {program}: {error.strerror}. {_ADVICE}") from error
        finally:
            os.close(descriptor)

    def failure(self, what: str) -> SetupError:
        """An error that says what happened, and quotes the end of the server's log."""
        log_tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return SetupError(f"{what}. The end of {self.log}:\n{log_tail}\n{_ADVICE}")


def stop_leftover(data_dir: Path) -> bool:
    """Stops this data folder's server, even if another process started it. Returns False if none was running.

    It also stops the server of a folder that this one has replaced, but not that of a folder beside it.
    """
    cluster = data_dir.resolve() / "postgres/cluster"
    servers = {each for each in all_processes() if _is_server_of(cluster, each)}
    if (named := _named_in_lock_file(cluster)) and named not in servers:
        if is_hidden(named):
            servers.add(named)
        else:
            # The file was copied from a running server's folder, and would keep this folder's server from starting.
            (cluster / "postmaster.pid").unlink()
    running.stop_processes(list(servers), signal.SIGINT, _STOP_SECONDS)
    return bool(servers)


def _is_server_of(cluster: Path, process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        if "--unix_socket_directories=" in process.cmdline():
            was_replaced = process.environ().get(_STARTED_IN) == str(cluster) and lost_folder(process, cluster)
            return was_replaced or works_in(process, cluster)
    return False


def _named_in_lock_file(cluster: Path) -> psutil.Process | None:
    with suppress(OSError, ValueError, psutil.Error):
        pid, _, _, port, *_ = (cluster / "postmaster.pid").read_text().splitlines()
        server = psutil.Process(int(pid))
        if f"--port={port}" in server.cmdline():  # After a crash, the id may be another program's.
            return server
    return None


def _server_user(cluster: Path | None = None) -> pwd.struct_passwd | None:
    """The user to run the server as, since it refuses to run as root. None if this process is not root.

    An existing database is run by the user who owns its files.
    """
    if os.geteuid() != 0:
        return None
    if cluster and cluster.exists() and (uid := cluster.stat().st_uid):
        with suppress(KeyError):
            return pwd.getpwuid(uid)
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def unused_port() -> int:
    """A loopback port that is free at this moment."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def _accepts_connections(url: str) -> bool:
    try:
        connection = await asyncpg.connect(url, timeout=5, ssl=False)
    except (OSError, asyncpg.PostgresError):
        return False
    await connection.close()
    return True
