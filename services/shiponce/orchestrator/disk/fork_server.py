"""Starts worker processes quickly, by asking a process that has already imported their code to fork.

Starting Python and importing takes about half a second, and a fork takes a few milliseconds. The orchestrator cannot
fork itself, because it has threads. `worker_main` is the program at the other end.
"""

import atexit
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache


class ForkServer:
    """The orchestrator's handle on the fork server, which exits with the orchestrator. Its workers do not."""

    def __init__(self, modules: Sequence[str] = ()) -> None:
        """The server imports `modules` as it starts, since an upgrade may replace their files while a worker runs."""
        self._modules = modules
        self._started: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._on_close = ExitStack()

    def ensure_running(self) -> socket.socket:
        """Starts the server if necessary, without waiting for it. Returns the connection to it."""
        if not self._started or self._started[0].poll() is not None:
            self.close()
            self._started = self._start()
        return self._started[1]

    def fork(self, descriptors: Sequence[int]) -> None:
        """Asks for a new worker, which receives copies of these file descriptors."""
        socket.send_fds(self.ensure_running(), [b"."], descriptors)

    def close(self) -> None:
        self._started = None
        self._on_close.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        (ours, theirs), (our_exit_socket, their_exit_socket) = socket.socketpair(), socket.socketpair()
        self._on_close.enter_context(ours).setblocking(False)
        self._on_close.enter_context(our_exit_socket)
        with theirs, their_exit_socket:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shiponce.orchestrator.disk.worker_main", *self._modules],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "GRPC_ENABLE_FORK_SUPPORT": "0"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=[their_exit_socket.fileno()],
                start_new_session=True,
            )
            self._on_close.callback(process.wait)
            self._on_close.callback(_kill_with_spare, process)
            # Nothing is sent over the second connection. If this process is killed, it closes, and the kernel ends the
            # server's process group with SIGIO. The server would otherwise stay until it had finished importing.
            fcntl.fcntl(their_exit_socket, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(their_exit_socket, fcntl.F_SETFL, os.O_ASYNC)
        return process, ours


def _kill_with_spare(server: subprocess.Popen[bytes]) -> None:
    """Kills the server and its spare worker. A worker that has work survives, because it has left the process group.

    If the server has exited already, its spare worker exits by itself.
    """
    if server.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


@cache
def shared_fork_server(*modules: str) -> ForkServer:
    """Returns this process's fork server for these modules. It is slow to start, so it is kept until the exit."""
    server = ForkServer(modules)
    atexit.register(server.close)
    return server
