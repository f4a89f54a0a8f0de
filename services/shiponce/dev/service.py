"""Runs `shiponce serve <role>` as a child process."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shiponce.client import connection
from shiponce.problems import SetupError

# -P keeps the current folder, which may be an app's, out of the import path.
SHIPONCE = (sys.executable, "-P", "-m", "shiponce.cli")
STOP_SECONDS = 30
_START_SECONDS = 180


def is_healthy(address: str, service: str = "") -> bool:
    """Asks the gRPC health check, without TLS. The empty `service` also covers the process's background tasks."""
    with connection.open_channel(address, connection.Tls(allow_plaintext=True)) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)  # Its type stubs lack the methods.
        try:
            answer = stub.Check(health_pb2.HealthCheckRequest(service=service), timeout=5)
        except grpc.RpcError:
            return False
    return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)


def is_listening(address: str) -> bool:
    """Whether something accepts TCP connections at the address."""
    try:
        socket.create_connection(connection.split_address(address), timeout=5).close()
    except OSError:
        return False
    return True


class Service:
    """One service in a child process, with its output appended to a log file. It can be started again."""

    def __init__(
        self,
        role: str,
        address: str,
        environment: Mapping[str, str],
        log: Path,
        is_ready: Callable[[str], bool] = is_healthy,
    ) -> None:
        self.role = role
        self.command = [*SHIPONCE, "serve", role]
        self.address = address
        self.environment = {**environment, f"SHIPONCE_{role.upper()}_ADDRESS": address}
        # An inherited listen address would take precedence over the one that this service was given.
        self.environment.pop(f"SHIPONCE_{role.upper()}_LISTEN_ADDRESS", None)
        self.log = log
        self.process: subprocess.Popen[bytes] | None = None
        self._is_ready = is_ready
        self._log_start = 0

    def launch(self) -> None:
        """Starts the process, and does not wait for it to be ready."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # With a session of its own it does not get Ctrl-C, so the parent can stop the services in order.
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready(self.address):
            if not self.is_running() or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.05)

    def start(self) -> None:
        """Starts the process, and waits until it is ready."""
        self.launch()
        self.wait_until_ready()

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def stop(self) -> None:
        """Sends SIGTERM, and kills the process if it has not exited after STOP_SECONDS."""
        if self.process:
            self.process.terminate()
            self.process.send_signal(signal.SIGCONT)  # A suspended process cannot handle SIGTERM.
            try:
                self.process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def failure(self, what: str) -> SetupError:
        """An error that says what the service did, and quotes the end of the log of its last run."""
        with self.log.open("rb") as log:
            size = self.log.stat().st_size
            run_start = self._log_start if self._log_start <= size else 0  # The log may have been rotated since.
            log.seek(max(run_start, size - 4000))
            log_tail = log.read().decode(errors="replace").splitlines()[-8:]
        return SetupError("\n  ".join([f"The {self.role} service {what}. The end of {self.log}:", *log_tail]))
