"""The processes under measurement, started as users start them, on a database of their own."""

import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import asyncpg
import grpc

from shiponce.client import AsyncClient, connection
from shiponce.dev.service import SHIPONCE, is_healthy
from shiponce.orchestrator.local import shut_down
from tests.support.ports import free_address

HERE = Path(__file__).parent
PUBLISH, ORCHESTRATOR = [*SHIPONCE, "serve", "publish"], [*SHIPONCE, "serve", "orchestrator"]
# The benchmark's own servers use today's internal modules, so they need today's Python even when a release is measured.
TODAYS_PYTHON = os.environ.get("TODAYS_PYTHON", sys.executable)
IDLE, FLOOR = [TODAYS_PYTHON, HERE / "idle_orchestrator.py"], [TODAYS_PYTHON, HERE / "floor.py"]


class Process:
    def __init__(self, popen: subprocess.Popen[bytes], address: str) -> None:
        self.popen, self.address = popen, address

    def peak_mb(self) -> float:
        return peak_mb(self.popen.pid)

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()


def peak_mb(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


class Rig:
    def __init__(self, orchestrator: list = IDLE, **settings: object) -> None:
        self._orchestrator, self._settings = orchestrator, settings
        self._on_exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        server_url, name = os.environ["DATABASE_URL"], f"bench_{secrets.token_hex(4)}"
        self.folder = Path(self._on_exit.enter_context(tempfile.TemporaryDirectory()))
        await sql(server_url, f"CREATE DATABASE {name}")
        self._on_exit.push_async_callback(sql, server_url, f"DROP DATABASE {name} WITH (FORCE)")
        self._on_exit.callback(shut_down, self.folder)
        self.database_url, self.token = urlsplit(server_url)._replace(path=name).geturl(), secrets.token_hex(16)
        self.settings = {
            "database_url": self.database_url,
            "data_dir": self.folder,
            "token": self.token,
            "orchestrator_token": secrets.token_hex(16),
            "orchestrator_address": free_address(),
            "gateway_address": free_address(),
            **self._settings,
        }
        await self._start(self._orchestrator, self.settings["orchestrator_address"])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._on_exit.aclose()

    def environment(self, **settings: object) -> dict[str, str]:
        chosen = self.settings | settings
        return os.environ | {f"SHIPONCE_{name.upper()}": str(value) for name, value in chosen.items()}

    async def replica(self, command: list = PUBLISH) -> Process:
        address = free_address()
        return await self._start(command, address, publish_address=address)

    def client(self, replica: Process) -> AsyncClient:
        self._on_exit.push_async_callback((client := AsyncClient(replica.address, token=self.token)).close)
        return client

    def channel(self, replica: Process) -> grpc.aio.Channel:
        channel = connection.open_async_channel(replica.address, connection.Tls())
        self._on_exit.push_async_callback(channel.close)
        return channel

    async def sql(self, query: str) -> object:
        return await sql(self.database_url, query)

    async def _start(self, command: list, address: str, **settings: object) -> Process:
        log = self.folder / f"{address}.log"
        with log.open("wb") as output:
            process = Process(subprocess.Popen(command, env=self.environment(**settings), stderr=output), address)
        self._on_exit.callback(process.kill)
        while not is_healthy(address):
            assert process.popen.poll() is None, log.read_text()
            await asyncio.sleep(0.05)
        return process


async def sql(url: str, query: str) -> object:
    session = await asyncpg.connect(url)
    try:
        return await session.fetchval(query)
    finally:
        await session.close()
