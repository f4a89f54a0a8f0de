"""Starts and stops everything that one data folder runs."""

import os
import re
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import filelock
import psutil

from shiponce import disk_space, programs
from shiponce.client import connection
from shiponce.dev import credentials, database_reserve, health, logs, postgres, running
from shiponce.dev.service import STOP_SECONDS, Service, is_healthy, is_listening
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.local.https import checks as https_checks
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.local.network import mode as network_mode
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.publish.settings import PublishSettings
from shiponce.settings import Settings

# The services, in the order that they start. Each is `shiponce serve <role>`, and is given SHIPONCE_<ROLE>_ADDRESS.
ROLES = ("orchestrator", "console", "publish")

Warn = Callable[[str], None]


@dataclass(frozen=True)
class LocalStack:
    """The processes that `run` started, and what a client needs to reach them."""

    token: str
    # None if SHIPONCE_DATABASE_URL names a database that runs elsewhere.
    database: postgres.Postgres | None
    services: dict[str, Service]
    # A browser that sends this code to the console gets the token. The code is valid only during this run.
    sign_in_code: str
    data_dir: Path = Path()
    warn: Warn = print

    @property
    def address(self) -> str:
        """Where a client on this machine reaches Publish."""
        return reachable(self.services["publish"].address)

    def supervise(self) -> NoReturn:
        """Rotates the processes' logs until one of them exits, and then raises a SetupError that names it."""
        ended = "stopped, so the rest was stopped too. `shiponce dev` starts it all again"
        while True:
            if self.database and _has_exited(self.database):
                if not database_reserve.is_short_of_room(self.data_dir):
                    raise self.database.failure(f"PostgreSQL {ended}")
                self._restart_when_there_is_room(self.database)
            for service in self.services.values():
                if not service.is_running():
                    raise service.failure(ended)
                logs.rotate_if_large(service.log)
            if self.database:
                logs.rotate_if_large(self.database.log)
                database_reserve.adjust(self.data_dir)
            time.sleep(0.2)

    def _restart_when_there_is_room(self, database: postgres.Postgres) -> None:
        """PostgreSQL exits if it cannot write its write-ahead log. The live apps do not need it, so they go on."""
        self.warn(f"PostgreSQL has stopped, because the disk of {self.data_dir} is full. Apps keep serving.")
        database_reserve.release(self.data_dir)
        while _has_exited(database):
            time.sleep(1)
            if not disk_space.room_in(self.data_dir).is_full:
                try:
                    database.start()
                except (SetupError, OSError):
                    if not database_reserve.is_short_of_room(self.data_dir):
                        raise
        self.warn("PostgreSQL is running again.")


def _has_exited(database: postgres.Postgres) -> bool:
    return database.process is not None and database.process.poll() is not None


@contextmanager
def run(data_dir: Path, addresses: dict[str, str], warn: Warn, allows_https: bool = True) -> Iterator[LocalStack]:
    """Runs the stack until the block ends. `addresses` has an address for each role to run, and for "gateway".

    Without `allows_https`, the gateway speaks only plain HTTP, whatever the environment says.
    """
    # Wrong settings are reported here, before anything starts.
    publish, orchestrator = PublishSettings.load(), OrchestratorSettings.load()
    # These settings are passed to every service, on top of the environment of this process.
    overrides = {"data_dir": str(data_dir)} | {f"{name}_address": address for name, address in addresses.items()}
    overrides["console_sign_in_code"] = secrets.token_urlsafe(18)
    roles = [role for role in ROLES if role in addresses]
    if "sandbox" not in orchestrator.model_fields_set and orchestrator.network != "strict":
        overrides["sandbox"] = "auto"
    if "open_named_ports" not in orchestrator.model_fields_set:
        overrides["open_named_ports"] = "true"
    if not allows_https:
        overrides |= dict.fromkeys(HttpsSettings.model_fields.keys() - Settings.model_fields.keys(), "")
    elif orchestrator.backend == "local":
        for warning in https_checks.warnings(https_checks.load(orchestrator), orchestrator):
            warn(warning)

    with ExitStack() as on_exit:
        try:
            database_reserve.adjust(data_dir)
            on_exit.enter_context(_lock_data_dir(data_dir, warn))
            for role in roles:
                if problem := listening_problem(addresses[role]):
                    variable = f"SHIPONCE_{orchestrator.listen_setting(role).upper()}"
                    advice = f"Stop what is using it, or set {variable} to another host:port."
                    raise SetupError(f"Cannot listen on {addresses[role]}: {problem}. {advice}")
            _prepare_programs(orchestrator, overrides.get("sandbox", orchestrator.sandbox), warn)
            if orchestrator.backend == "local":
                # This fetches pasta and warns here, since the orchestrator does so only in its log file.
                for warning in network_mode.choose(orchestrator.model_copy(update={"data_dir": data_dir}))[1].warnings:
                    warn(warning)
            overrides |= credentials.missing_from(publish, data_dir)
            on_exit.callback(shut_down, data_dir)
            # Ctrl-C can come after a process has started and before it is registered below, so stop every child too.
            on_exit.callback(lambda: running.stop_processes(psutil.Process().children(), signal.SIGINT, STOP_SECONDS))
            database = None
            if not publish.database_url:
                database = on_exit.enter_context(postgres.Postgres(data_dir))
                overrides["database_url"] = database.url()
            # The orchestrator keeps apps away from these ports, and has no other way to learn of them.
            ours = [orchestrator.service_addresses, publish.metrics_address]
            ours += [f"127.0.0.1:{database.port}"] if database else []
            overrides["service_addresses"] = ",".join(filter(None, ours))

            environment = os.environ | {f"SHIPONCE_{name.upper()}": value for name, value in overrides.items()}
            services = {}
            for role in roles:
                is_ready = _readiness_check(role, uses_tls=bool(publish.tls_key_file))
                # Only one process can listen on the metrics address, and Publish has most of the metrics.
                own = environment if role == "publish" else environment | {"SHIPONCE_METRICS_ADDRESS": ""}
                services[role] = Service(role, addresses[role], own, data_dir / f"logs/{role}.log", is_ready)
                on_exit.callback(services[role].stop)
                services[role].start()
            token, code = publish.token or overrides["token"], overrides["console_sign_in_code"]
            yield LocalStack(token, database, services, code, data_dir, warn)
        except (OSError, SetupError) as error:
            # A process that cannot write to its log leaves no hint of the cause there.
            if data_dir.is_dir() and (room := disk_space.room_in(data_dir)).is_full:
                raise SetupError(f"{error}\nThe disk of {data_dir} is full, with {room}. Free some space.") from error
            raise
        finally:
            # The clean-up runs next, and a signal must not interrupt it.
            _handle_stop_signals(lambda *_: None)


def _readiness_check(role: str, uses_tls: bool) -> Callable[[str], bool]:
    # The console has no gRPC health check, and over TLS the check may need a client key that this process lacks.
    if role == "console" or uses_tls:
        return is_listening
    return lambda address: is_healthy(address, health.SERVICE_NAMES[role])


def configured_addresses(only_if_set: bool = False) -> dict[str, str]:
    """Where both services and the gateway are to listen. With `only_if_set`, an address that is not set is empty."""
    settings = OrchestratorSettings.load()
    values = settings.model_dump(exclude_unset=only_if_set)
    return {name: values.get(settings.listen_setting(name), "") for name in ("gateway", "orchestrator", "publish")}


def reachable(address: str) -> str:
    """Where this machine reaches a server that listens on `address`."""
    return re.sub(r"^(0\.0\.0\.0|\[::\]):", "127.0.0.1:", address)


def down(data_dir: Path) -> None:
    """Stops whatever runs from a data folder, even if another process started it."""
    running.stop(data_dir, "dev", (len(ROLES) + 2) * STOP_SECONDS)
    for role in reversed(ROLES):
        running.stop(data_dir, role, STOP_SECONDS)
    shut_down(data_dir)
    postgres.stop_leftover(data_dir)
    (data_dir / connection.DEV_FILE).unlink(missing_ok=True)


def interrupt_on_signals() -> None:
    """Makes SIGTERM and a closed terminal act as Ctrl-C does. Signals after the first are ignored."""

    def interrupt(*_: object) -> None:
        _handle_stop_signals(lambda *_: None)
        raise KeyboardInterrupt

    def repeat_if_discarded(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python discards an exception that is raised inside a `__del__`, so this sends the signal again."""
        if unraisable.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
            _handle_stop_signals(interrupt)
            # The delay lets this hook return first, because an exception inside it would be discarded too.
            signal.setitimer(signal.ITIMER_REAL, 0.5)
        else:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = repeat_if_discarded
    _handle_stop_signals(interrupt)


def _handle_stop_signals(handler: Callable[..., None]) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it is ignored, and must stay so.
        signal.signal(signal.SIGHUP, handler)


def listening_problem(address: str) -> str | None:
    """Why a server could not listen on the address, or None if it could."""
    if "," in address:
        return "That is several addresses"
    host, port = connection.split_address(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
    return None


def create_folder(data_dir: Path, name: str) -> None:
    """Creates the data folder and a folder inside it. Raises a SetupError if that cannot be written."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (data_dir / name).mkdir(exist_ok=True)
        os.utime(data_dir / name)  # This fails if the folder exists but cannot be written.
    except OSError as error:
        raise SetupError(f"Cannot write in {data_dir}: {error.strerror}. Set SHIPONCE_DATA_DIR to another.") from None


@contextmanager
def _lock_data_dir(data_dir: Path, warn: Warn) -> Iterator[None]:
    """Keeps any other `shiponce dev` out of the data folder, and stops what a killed one left running."""
    create_folder(data_dir, "run")
    busy = f"is already running from {data_dir}. Use that one, stop it with `shiponce down`, or set SHIPONCE_DATA_DIR."
    try:
        lock = filelock.FileLock(data_dir / "dev.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise SetupError(f"`shiponce dev` {busy}") from None
    with lock:
        if running.was_killed(data_dir, "dev"):
            warn("The last `shiponce dev` here was killed. Stopping what it left running.")
            down(data_dir)
        if running.find(data_dir, "orchestrator"):
            raise SetupError(f"`shiponce serve orchestrator` {busy}")
        postgres.stop_leftover(data_dir)
        with running.recorded(data_dir, "dev"):
            yield


def _prepare_programs(settings: OrchestratorSettings, sandbox: str, warn: Warn) -> None:
    """Fetches the gateway's program and tries the sandbox.

    The orchestrator does both too, but its progress bars and its warning would go to a log file, unseen by the user.
    """
    if settings.backend != "local":
        return
    programs.find("caddy")
    if sandbox == "off":
        return
    try:
        Sandbox(settings.model_copy(update={"sandbox": "required"}))
    except SetupError as error:
        if sandbox == "required":
            raise
        reason = error.__cause__ or error
        warn(f"Builds will run without a sandbox, so publish only code that you trust. The cause: {reason}")
