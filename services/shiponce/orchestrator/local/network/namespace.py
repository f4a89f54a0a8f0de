"""Starts and stops one network, and runs commands in it."""

import json
import os
import select
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self

from shiponce.orchestrator.local import podman
from shiponce.orchestrator.local.network import app_port
from shiponce.orchestrator.local.network import spec as specs
from shiponce.orchestrator.local.network.spec import NetworkSpec

_HOLDER = ("-P", "-m", "shiponce.orchestrator.local.network.holder")
_START_SECONDS = 60
_STOP_SECONDS = 10


class NetworkError(OSError):
    """A network could not be started. That is never the app's fault."""


class Network:
    """A network namespace, with the two processes that serve it. Without a spec, it stands for the host's network.

    Both processes exit by themselves if this one is killed. `start` and `stop` block.
    """

    def __init__(self, spec: NetworkSpec | None, folder: Path | None = None) -> None:
        """`folder` is the instance's folder, if the network is a server's."""
        self._spec, self._folder = spec, folder
        self._processes: list[subprocess.Popen[bytes]] = []
        self._holder_pid = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Does nothing if the network has been started already."""
        if not self._spec and self._folder:
            app_port.Seen.delete(self._folder)  # The instance may have had a network of its own before a reboot.
        if not self._spec or self._processes:
            return
        try:
            self._start_holder(self._spec)
            pasta = self._spec.programs["pasta"]
            # pasta and passt may be one file, which chooses what to be from the name that it is started by.
            self._spawn(["pasta", *_pasta_options(self._spec, self._holder_pid)], "pasta", executable=pasta)
        except BaseException:
            self.stop()
            raise

    def is_up(self) -> bool:
        return bool(self._processes) and not self.has_failed()

    def has_failed(self) -> bool:
        return any(process.poll() is not None for process in self._processes)

    def raise_if_failed(self) -> None:
        if self.has_failed():
            raise NetworkError("The app's network failed. The app is not at fault, and is started again.")

    def wrap(self, command: Sequence[str]) -> list[str]:
        """Returns a command that runs the given one in this network."""
        if not self._spec:
            return list(command)
        enter = [self._spec.programs["nsenter"], f"--target={self._holder_pid}", "--net"]
        if _needs_user_namespace(self._spec):
            enter += ["--user", "--preserve-credentials"]
        return [*self._spec.rootless_prefix, *enter, "--", *command]

    def stop(self) -> None:
        # The holder exits at the end of its input, once it has passed on the last of the app's responses.
        for process in self._processes:
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()
            if process is self._processes[0]:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
            process.kill()
            process.wait()
        self._processes.clear()

    def _start_holder(self, spec: NetworkSpec) -> None:
        unshare = [*spec.rootless_prefix, spec.programs["unshare"], "--net"]
        if _needs_user_namespace(spec):
            unshare += ["--user", "--map-current-user", "--keep-caps"]
        with ExitStack() as opened:
            arguments: list[str] = []
            pass_fds: list[int] = []
            if spec.inbound:
                # A socket stays in the network in which it was created, so the holder accepts the host's connections.
                address = ("127.0.0.1", spec.inbound.host_port)
                listener = opened.enter_context(socket.create_server(address, backlog=4096))
                arguments, pass_fds = [str(listener.fileno()), str(self._folder)], [listener.fileno()]
            command = [*unshare, sys.executable, *_HOLDER, *arguments]
            self._holder_pid = self._spawn(command, "The network's first process", json.dumps(asdict(spec)), pass_fds)

    def _spawn(
        self, command: list[str], name: str, line: str = "", pass_fds: Sequence[int] = (), executable: str | None = None
    ) -> int:
        """Starts a program, gives it a line of input, and returns the process id that it prints once it is ready."""
        inherited = {key: os.environ[key] for key in ("PYTHONPATH", "LD_LIBRARY_PATH") if key in os.environ}
        process = subprocess.Popen(
            command,
            executable=executable,
            env={**podman.environment(), **inherited},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=pass_fds,
            start_new_session=True,
            restore_signals=False,  # SIGPIPE stays ignored, so that a warning after the pipes are closed is harmless.
        )
        self._processes.append(process)
        assert process.stdin and process.stdout and process.stderr
        with process.stdout, process.stderr:
            with suppress(BrokenPipeError):
                process.stdin.write(f"{line}\n".encode())
                process.stdin.flush()
            if not select.select([process.stdout], [], [], _START_SECONDS)[0]:
                raise NetworkError(f"{name} did not start within {_START_SECONDS} seconds")
            if (answer := process.stdout.readline().strip()).isdigit():
                return int(answer)
            # conda-forge's pasta always says that it has no AVX2 build, which is no reason to fail.
            said = [each for each in process.stderr.read().decode(errors="replace").splitlines() if "AVX2" not in each]
            raise NetworkError(f"{name} did not start: {' '.join(said[-3:])}")


def _needs_user_namespace(spec: NetworkSpec) -> bool:
    """An ordinary user can create a network only inside a user namespace."""
    return os.geteuid() != 0 and not spec.rootless_prefix


def _pasta_options(spec: NetworkSpec, holder_pid: int) -> list[str]:
    options = ["--foreground", "--quiet", "--pid=/dev/stdout", "--config-net", f"--netns=/proc/{holder_pid}/ns/net"]
    options += ["--runas=0", "--netns-only"] if os.geteuid() == 0 else [f"--userns=/proc/{holder_pid}/ns/user"]
    # With lo as its template, pasta copies nothing from the host, so a network works whether or not the host is online.
    options += ["--interface=lo", "--ns-ifname=eth0", "--netmask=24"]
    options += [f"--address={address}" for address in specs.OWN_ADDRESSES]
    options += [f"--gateway={address}" for address in specs.ROUTER_ADDRESSES]
    if not Path("/proc/net/if_inet6").exists():
        options.append("--ipv4-only")
    # By default, pasta would forward every port in both directions, and map the router's address to the host.
    options += ["--no-map-gw", "--tcp-ports=none", "--udp-ports=none", "--udp-ns=none"]
    options.append(f"--tcp-ns={','.join(map(str, spec.host_ports)) or 'none'}")
    for resolver in reversed(spec.resolvers):  # pasta keeps the last of each family, which must be the host's first.
        options += [f"--dns-forward={specs.for_family_of(resolver, specs.DNS_ADDRESSES)}", f"--dns-host={resolver}"]
    return options
