"""The managed database: a real PostgreSQL server whose every file is in the data folder."""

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

_START_SECONDS = 120
_STOP_SECONDS = 30
_WAY_OUT = "Correct that, or set SHIPONCE_DATABASE_URL to a PostgreSQL database of your own."


class Postgres:
    """Listens on loopback alone, and admits only those who can read its password file. Every method blocks."""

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
        """Creates the database if there is none, and returns once it answers. Also starts it again after a stop."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        if not self._cluster.exists():
            self._create()
        server = programs.find("postgres", series=(self._cluster / "PG_VERSION").read_text().strip())
        options = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": self._max_connections,
        }
        self.process = self._spawn(server, self._cluster, [f"--{name}={value}" for name, value in options.items()])
        try:
            # In a thread, because the caller's may be running an event loop.
            with ThreadPoolExecutor(1) as thread:
                deadline = time.monotonic() + _START_SECONDS
                while not thread.submit(asyncio.run, _answers(self.url())).result():
                    if self.process.poll() is not None or time.monotonic() > deadline:
                        raise self.failure("PostgreSQL did not start")
                    time.sleep(0.05)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(signal.SIGINT)  # SIGTERM would wait for every client to leave.
            try:
                self.process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        """Ends every process of the server at once, as a crash would."""
        family = self._signal_all(signal.SIGKILL)
        if self.process:
            self.process.wait()
        # A new server refuses to start while a process of the old one holds its shared memory.
        running.end(family, signal.SIGKILL, _STOP_SECONDS)

    def freeze(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number: signal.Signals) -> list[psutil.Process]:
        """Each backend has a session of its own, so a signal to the process group would miss them."""
        if not self.process or self.process.poll() is not None:
            return []
        server = psutil.Process(self.process.pid)
        server.suspend()  # So that it forks no more while they are listed.
        family = [*server.children(recursive=True), server]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family

    def _create(self) -> None:
        """Works in a folder of another name, so that an interrupted attempt is never taken for a database."""
        initdb = programs.find("postgres").with_name("initdb")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        password = secrets.token_urlsafe(24)
        (self._folder / "password").touch(mode=0o600)
        (self._folder / "password").write_text(password)
        draft = self._folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        (draft / "cluster").mkdir(mode=0o700, parents=True)
        (draft / "password").write_text(password)
        if owner := _owner():
            for path in (draft, *draft.iterdir()):
                os.chown(path, owner.pw_uid, owner.pw_gid)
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
        # Under root the server runs as another user, who may not pass through the folders above its own.
        # An inherited descriptor lets it in with no change to their modes.
        owner = _owner(self._cluster)
        descriptor = os.open(folder, os.O_RDONLY)
        way_in = f"/proc/self/fd/{descriptor}" if owner and Path("/proc/self/fd").is_dir() else str(folder)
        try:
            with self.log.open("ab") as log:
                return subprocess.Popen(
                    [program, *(argument.format(folder=way_in) for argument in ["-D", data, *options])],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={"PATH": os.defpath, "LC_ALL": "C"},
                    pass_fds=[descriptor],
                    start_new_session=True,
                    user=owner.pw_uid if owner else None,
                    group=owner.pw_gid if owner else None,
                    extra_groups=[] if owner else None,
                )
        except OSError as error:
            raise SetupError(f"Cannot run {program}: {error.strerror}. {_WAY_OUT}") from error
        finally:
            os.close(descriptor)

    def failure(self, what: str) -> SetupError:
        end = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return SetupError(f"{what}. The end of {self.log}:\n{end}\n{_WAY_OUT}")


def stop_leftover(data_dir: Path) -> bool:
    """Stops this data folder's server, whoever started it. False if none was running."""
    try:
        pid, _, _, port, *_ = (data_dir / "postgres/cluster/postmaster.pid").read_text().splitlines()
        server = psutil.Process(int(pid))
        if f"--port={port}" not in server.cmdline():  # After a crash, the id may be another program's.
            return False
    except (OSError, ValueError, psutil.Error):
        return False
    running.end([server], signal.SIGINT, _STOP_SECONDS)
    return True


def _owner(cluster: Path | None = None) -> pwd.struct_passwd | None:
    """Who runs the server in root's place: the owner of its files, if there are any yet."""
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
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def _answers(url: str) -> bool:
    try:
        connection = await asyncpg.connect(url, timeout=5, ssl=False)
    except (OSError, asyncpg.PostgresError):
        return False
    await connection.close()
    return True
