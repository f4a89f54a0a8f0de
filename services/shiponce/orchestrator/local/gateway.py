"""Runs Caddy, which serves the apps. Caddy keeps running when the orchestrator exits, and the next one adopts it.

A gateway with another configuration is replaced: a new one takes all new connections, and the old one runs on until
its own have ended. listener.py explains why.
"""

import asyncio
import hashlib
import http.client
import re
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import structlog

from shiponce import programs
from shiponce.client.connection import split_address
from shiponce.orchestrator import suspended_page
from shiponce.orchestrator.disk.processes import is_alive
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.local import addresses, daemons, listener
from shiponce.orchestrator.local.daemons import Daemon, Kind
from shiponce.orchestrator.local.https import caddyfile as https_caddyfile
from shiponce.orchestrator.local.https import checks as https_checks
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.local.listener import Address
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.sites.caddyfile import site_snippets
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError
from shiponce.process_folders import works_in
from shiponce.rpc.route_names import PREVIEW_NAME

log = structlog.get_logger()

_START_SECONDS = 60
_ANSWER_SECONDS = 10
# An old gateway has drained once it has had no connection at this many consecutive checks. One check is not enough,
# because a connection that it was given may not have finished its handshake.
_IDLE_CHECKS = 3
_IDLE_CHECK_SECONDS = 0.7
# The Caddyfile reads these two environment variables and this header. Each gateway process has a token of its own.
_TOKEN, _MAIN_LISTENER, _HEADER = "GATEWAY_TOKEN", "GATEWAY_LISTENER", "Shiponce-Gateway"
_MAX_LABELS = 128  # A host name has at most 127, and a trailing dot adds an empty one.
_NO_APP = "gateway"  # A host name that no app has. It is used to find out whether the gateway answers at all.


class GatewaySilent(Exception):
    """This folder's gateway did not answer a question at its address."""


class Gateway:
    """The Caddy process of one data folder. Creating this object blocks, and may download Caddy."""

    def __init__(self, settings: OrchestratorSettings) -> None:
        self._settings = settings
        self.folder = settings.data_dir.resolve() / "gateway"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.caddy = programs.find("caddy")
        self.https = https_checks.load(settings)
        for warning in https_checks.warnings(self.https, settings):
            log.warning("HTTPS may not work", reason=warning)
        self._listeners = _listeners(settings, self.https)
        self._address = self._listeners[_MAIN_LISTENER]
        self._text = _configuration(self._address[1], settings, self.https)
        # The file is named by a hash, so a running gateway's command line shows whether its configuration is current.
        digest = hashlib.sha256(f"{self._listeners}{self._text}".encode()).hexdigest()
        self._config = self.folder / f"{digest[:16]}.caddyfile"
        self._process: psutil.Process | None = None
        self._token = ""
        self._children: list[subprocess.Popen[bytes]] = []
        self._old: list[Daemon] = []  # The replaced gateway, while it drains.
        self._changing = asyncio.Lock()

    async def ensure_running(self) -> None:
        async with self._changing:
            if not (self._process and is_alive(self._process) and works_in(self._process, self.folder)):
                await in_thread(self._adopt_or_start)

    async def require_running(self) -> None:
        """Like `ensure_running`, but raises the failure that a deployment reports to its user."""
        try:
            await self.ensure_running()
        except SetupError as error:
            raise PlatformFailed("The gateway cannot start. Tell the platform's operator, then try again.") from error

    async def keep_running(self) -> None:
        """Starts the gateway again whenever it exits. It raises if that fails, so run it as a background task."""
        while True:
            await asyncio.sleep(0.25)
            await self.ensure_running()

    async def end_replaced(self) -> None:
        """Ends each gateway that has been replaced, once it has drained. Run it as a background task."""
        idle_checks = 0
        while True:
            await asyncio.sleep(_IDLE_CHECK_SECONDS)
            old = self._old
            idle_checks = idle_checks + 1 if old and not await in_thread(_has_connections, old) else 0
            async with self._changing:
                # While the new gateway is down, the old one gets the new connections again, and must keep running.
                if not (old and old is self._old and self._process and is_alive(self._process)):
                    idle_checks = 0
                    continue
                is_late = time.time() > self._process.create_time() + self._settings.gateway_drain_seconds
                if idle_checks >= _IDLE_CHECKS or is_late:
                    await in_thread(self._end_old)

    def host_of(self, slug: str) -> str:
        return addresses.host_of(slug, self._settings)

    async def route_of(self, host: str) -> str:
        """Asks the gateway, at its public address, where it sends a host's visitors. No app gets a request.

        The answer is in the form of `Routes.target`. Raises SetupError if no gateway can be started. A gateway
        that is silent is asked again, and replaced if it stays silent, by the next `ensure_running`.
        """
        await self.ensure_running()
        asked = self._process
        try:
            return await in_thread(_ask, self._address, self._token, host)
        except GatewaySilent:
            if self._process is asked:
                self._process = None
            raise

    def _adopt_or_start(self) -> None:
        # A gateway that has been killed holds its port until its last thread has exited.
        while self._process and not is_alive(self._process) and daemons.holds_files(self._process):
            time.sleep(0.01)
        self._process = None
        self._reap_children()
        daemons.end_stale(self._settings.data_dir)
        running = daemons.find(Kind.GATEWAY, self._settings.data_dir)
        is_current = bool(running) and running[-1].argument == self._config
        if is_current and self._try_to_adopt(running[-1].process):
            self._retire(running[:-1])
            return
        self._start_in_place_of(running)
        if is_current:
            self._end_old()  # It hangs, so its connections would never end by themselves.

    def _start_in_place_of(self, running: list[Daemon]) -> None:
        """Whatever can be checked is checked before any running gateway is touched."""
        earlier, previous = running[:-1], running[-1:]
        own_ports = {port for each in running for _, port in listener.addresses_of(each.process)}
        with ExitStack() as opened:
            sockets = {
                name: opened.enter_context(listener.bind(address, address[1] in own_ports, _setting_of(name)))
                for name, address in self._listeners.items()
            }
            self._write_configuration()
            if previous:
                self._validate_configuration(sockets)
            # Connections can be handed over from only one gateway, so an earlier replacement must finish first.
            self._drain_briefly(earlier)
            if previous and not listener.can_take_over(previous[0].process, list(sockets.values())):
                self._old, previous = previous, []
                self._end_old()
            self._start(sockets)
        self._retire(previous)
        for other in set(self.folder.glob("*.caddyfile")) - {self._config}:
            other.unlink()

    def _try_to_adopt(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, KeyError, GatewaySilent):
            token = process.environ()[_TOKEN]
            _ask(self._address, token, _NO_APP)
            self._process, self._token = process, token
            return True
        log.warning("the gateway does not answer, and will be replaced", pid=process.pid)
        return False

    def _write_configuration(self) -> None:
        # An unchanged file is left as it is, so that the gateway can start on a full disk.
        if not self._config.exists() or self._config.read_text() != self._text:
            self._config.write_text(self._text)

    def _environment(self, sockets: dict[str, socket.socket], token: str) -> dict[str, str]:
        inherited = {name: f"fd/{each.fileno()}" for name, each in sockets.items()}
        return {"HOME": str(self.folder), _TOKEN: token, **inherited}

    def _validate_configuration(self, sockets: dict[str, socket.socket]) -> None:
        result = subprocess.run(
            [self.caddy, "validate", "--adapter", "caddyfile", "--config", self._config],
            cwd=self.folder,
            env=self._environment(sockets, token="unused"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_START_SECONDS,
        )
        if result.returncode:
            problem = _last_line(result.stderr)
            raise SetupError(f"Caddy refuses the gateway's configuration: {problem}\nThe old gateway keeps running.")

    def _start(self, sockets: dict[str, socket.socket]) -> None:
        """Starts Caddy and waits until it answers. New connections wait in the sockets' queues meanwhile."""
        token = secrets.token_hex(16)
        with (self.folder / "start.log").open("wb") as output:
            for each in sockets.values():
                listener.listen(each)
            child = subprocess.Popen(
                [self.caddy, *daemons.GATEWAY_ARGUMENTS, self._config],
                cwd=self.folder,
                env=self._environment(sockets, token),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[each.fileno() for each in sockets.values()],
                start_new_session=True,
            )
        self._children.append(child)
        for each in sockets.values():
            each.close()  # If Caddy exits, the socket must close with it.
        deadline, silence = time.monotonic() + _START_SECONDS, ""
        while child.poll() is None and time.monotonic() < deadline:
            try:
                _ask(self._address, token, _NO_APP)
            except GatewaySilent as error:
                silence = str(error)
                time.sleep(0.02)
            else:
                self._process, self._token = psutil.Process(child.pid), token
                log.info("started the gateway", pid=child.pid)
                return
        problem = silence if child.poll() is None else _last_line((self.folder / "start.log").read_bytes())
        child.kill()
        child.wait()
        raise SetupError(f"The gateway did not start: {problem}\nIts logs are in {self.folder}.")

    def _retire(self, old: list[Daemon]) -> None:
        """Makes old gateways close each connection after its next answer. The gateway of 09030af cannot do that."""
        self._old = old
        for each in old:
            with suppress(OSError, psutil.Error, KeyError):
                (self.folder / f"{each.process.environ()[_TOKEN]}.replaced").touch()

    def _drain_briefly(self, old: list[Daemon]) -> None:
        self._retire(old)
        deadline = time.monotonic() + self._settings.drain_seconds
        while _has_connections(old) and time.monotonic() < deadline:
            time.sleep(_IDLE_CHECK_SECONDS)
        self._end_old()

    def _end_old(self) -> None:
        for each in self._old:
            log.info("ending a replaced gateway", pid=each.process.pid)
        daemons.end_gateways(self._old)
        self._old = []
        self._reap_children()
        for marker in self.folder.glob("*.replaced"):
            marker.unlink()

    def _reap_children(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]


def stop(data_dir: Path) -> None:
    daemons.end_gateways(daemons.find(Kind.GATEWAY, data_dir))


def _has_connections(gateways: list[Daemon]) -> bool:
    return any(listener.has_connections(each.process) for each in gateways)


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _ask(address: Address, token: str, host_name: str) -> str:
    """Only the gateway that was started with this token answers with the header, so no other server is believed."""
    host, port = listener.reachable(address)
    try:
        with closing(http.client.HTTPConnection(host, port, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("GET", "/", headers={"Host": host_name, _HEADER: token})
            response = connection.getresponse()
            if response.status == http.HTTPStatus.OK and response.getheader(_HEADER):
                return response.read().decode()
    except (OSError, http.client.HTTPException) as error:
        raise GatewaySilent(f"The gateway does not answer at {host}:{port}: {error}") from error
    raise GatewaySilent(f"Another server than this folder's gateway answers at {host}:{port}.")


def _listeners(settings: OrchestratorSettings, https: HttpsSettings) -> dict[str, Address]:
    """Returns every address on which the gateway listens, by the variable that the Caddyfile's `bind` names for it.

    The main listener comes first, and speaks plain HTTP. A socket that Caddy opened itself could not be handed over.
    """
    secure = {https_caddyfile.LISTENER: https.address(settings)} if https.is_on else {}
    return {_MAIN_LISTENER: split_address(settings.gateway_address), **secure}


def _setting_of(listener_name: str) -> str:
    return "SHIPONCE_GATEWAY_ADDRESS" if listener_name == _MAIN_LISTENER else "SHIPONCE_GATEWAY_HTTPS_ADDRESS"


def _suspended_page_directives() -> str:
    headers = [f'header {name} "{value}"' for name, value in suspended_page.HEADERS.items()]
    return "\n".join([*headers, f'respond "{suspended_page.TEXT}" {suspended_page.STATUS}'])


def _configuration(port: int, settings: OrchestratorSettings, https: HttpsSettings) -> str:
    """Fills in the Caddyfile. Any edit to that file, even to a comment, replaces the gateway at the next upgrade."""
    placeholders = {
        "PORT": str(port),
        "DOMAIN": settings.app_domain.replace(".", r"\."),
        # Caddy counts a host's labels from the right.
        "ALL_LABELS": ".".join(f"{{labels.{number}}}" for number in reversed(range(_MAX_LABELS))),
        "PREVIEW_NAME": PREVIEW_NAME.pattern,
        "TRUSTED_PROXIES": " ".join(settings.trusted_proxies),
        "SITE_SNIPPETS": site_snippets(),
        "SUSPENDED_PAGE": _suspended_page_directives(),
        **https_caddyfile.parts(https, settings),
    }
    template = Path(__file__).with_name("Caddyfile").read_text()
    return re.sub("@([A-Z_]+)@", lambda found: placeholders.get(found[1], found[0]), template)
