"""Runs Caddy, which serves the apps. Caddy keeps running when the orchestrator exits, and the next one adopts it."""

import asyncio
import hashlib
import os
import re
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import structlog

from shiponce import programs
from shiponce.client.connection import split_address
from shiponce.orchestrator.disk.processes import is_alive
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError

log = structlog.get_logger()

_START_SECONDS = 60
_STOP_SECONDS = 10


class Gateway:
    """The Caddy process of one data folder. Creating this object blocks, and may download Caddy."""

    def __init__(self, settings: OrchestratorSettings) -> None:
        self.folder = _folder(settings.data_dir)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._caddy = programs.find("caddy")
        self._address = split_address(settings.gateway_address)
        self._text = _configuration(*self._address, settings.app_domain)
        # The file is named by its hash, so a running gateway's command line shows whether its configuration is current.
        self._config = self.folder / f"{hashlib.sha256(self._text.encode()).hexdigest()[:16]}.caddyfile"
        self._process: psutil.Process | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._starting = asyncio.Lock()

    async def ensure_running(self) -> None:
        async with self._starting:
            if not (self._process and is_alive(self._process)):
                self._process = await in_thread(self._adopt_or_start)

    async def keep_running(self) -> None:
        """Starts the gateway again whenever it exits. It raises if that fails, so run it as a background task."""
        while True:
            await asyncio.sleep(0.25)
            await self.ensure_running()

    def _adopt_or_start(self) -> psutil.Process:
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_STOP_SECONDS)  # The old process holds the port until its last thread has exited.
        for process, config in _find_gateways(self.folder):
            if config == self._config:
                return self._wait_until_listening(process)
            _end_process(process)
        self._require_free_port()
        for old in self.folder.glob("*.caddyfile"):
            old.unlink()
        self._config.write_text(self._text)
        with (self.folder / "start.log").open("wb") as output:
            self._child = subprocess.Popen(
                [self._caddy, "run", "--adapter", "caddyfile", "--config", self._config],
                cwd=self.folder,
                env={"HOME": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        log.info("started the gateway", pid=self._child.pid)
        return self._wait_until_listening(psutil.Process(self._child.pid))

    def _require_free_port(self) -> None:
        """Caddy sets SO_REUSEPORT. Without this check, two gateways would share a port and split the requests."""
        host, port = self._address
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            raise SetupError(
                f"The gateway cannot listen on {host}:{port}: {error.strerror}. Stop what is using that address, or "
                "set SHIPONCE_GATEWAY_ADDRESS to another."
            ) from error

    def _wait_until_listening(self, process: psutil.Process) -> psutil.Process:
        deadline = time.monotonic() + _START_SECONDS
        while is_alive(process) and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(self._address, timeout=5):
                return process
            time.sleep(0.02)
        _end_process(process)
        last_line = (self.folder / "start.log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(f"The gateway did not start: {last_line}\nIts logs are in {self.folder}.")


def stop(data_dir: Path) -> None:
    for process, _ in _find_gateways(_folder(data_dir)):
        _end_process(process)


def _folder(data_dir: Path) -> Path:
    return data_dir.resolve() / "gateway"


def _configuration(host: str, port: int, domain: str) -> str:
    """Fills in the Caddyfile. Any edit to that file, even to a comment, restarts the gateway at the next upgrade."""
    placeholders = {
        "HOST": f"[{host}]" if ":" in host else host,
        "PORT": str(port),
        "DOMAIN": domain.replace(".", r"\."),
        "SLUG_LABEL": str(domain.count(".") + 1),  # Caddy counts a host's labels from the right.
    }
    template = Path(__file__).with_name("Caddyfile").read_text()
    return re.sub("@([A-Z_]+)@", lambda found: placeholders.get(found[1], found[0]), template)


def _find_gateways(folder: Path) -> list[tuple[psutil.Process, Path]]:
    """Returns this folder's running gateways, each with the path of its configuration.

    They are found by their command lines, because a pid file could be stale or missing.
    """
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            match process.cmdline():
                case [_, "run", "--adapter", "caddyfile", "--config", config] if Path(config).parent == folder:
                    if os.getuid() in (process.uids().real, 0) and is_alive(process):
                        found.append((process, Path(config)))
    return found


def _end_process(process: psutil.Process) -> None:
    for send_signal in (process.terminate, process.kill):
        with suppress(psutil.NoSuchProcess):
            send_signal()
            deadline = time.monotonic() + _STOP_SECONDS
            # A process can show as a zombie while its other threads still hold the port.
            while (is_alive(process) or process.num_threads() > 1) and time.monotonic() < deadline:
                time.sleep(0.01)
