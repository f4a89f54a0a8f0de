"""What supervisord runs for each instance: starts the app once, masks its output, and stops it gracefully.

It is here so that secrets are neither in supervisord's configuration nor in its logs. In the instance's folder:

launch              the encrypted Order, whose key is only in supervisord's environment
pid                 of the app's first process, once it has been started
exit                how its last run ended
output, output.1    what it printed, masked
"""

import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
from cryptography.fernet import Fernet

from shiponce.orchestrator.local import podman
from shiponce.orchestrator.local.launch import Launch
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import Variable

KEY = "SHIPONCE_KEEPER_KEY"
MARK = "SHIPONCE_INSTANCE"
OUTPUT_FILE_BYTES = 1 << 20
_STABLE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 30


@dataclass(frozen=True)
class Order:
    """Has a `launch` or a `container`."""

    folder: str
    stop_seconds: float
    variables: dict[str, str] = field(repr=False)
    unmasked: list[str]
    launch: Launch | None = None
    container: podman.Container | None = None

    def seal(self, key: str) -> bytes:
        return Fernet(key).encrypt(json.dumps(asdict(self)).encode())

    @classmethod
    def unseal(cls, sealed: bytes, key: str) -> "Order":
        fields = json.loads(Fernet(key).decrypt(sealed))
        launch, container = fields.pop("launch"), fields.pop("container")
        return cls(**fields, launch=launch and Launch(**launch), container=container and podman.Container(**container))


@dataclass(frozen=True)
class Exit:
    code: int | None  # None if the platform could not start it.
    quick_exits: int  # In a row.

    @classmethod
    def read(cls, folder: Path) -> "Exit | None":
        try:
            return cls(**json.loads((folder / "exit").read_text()))
        except (FileNotFoundError, ValueError):
            return None

    def __str__(self) -> str:
        if self.code is None:
            return "could not be started"
        return f"exited with code {self.code}" if self.code >= 0 else f"was ended by signal {-self.code}"


class Keeper:
    def __init__(self, folder: Path, order: Order) -> None:
        self._folder, self._order = folder, order
        self._podman = podman.Podman(folder.name)
        masked = [Variable(value=value) for name, value in order.variables.items() if name not in order.unmasked]
        self._output = Output(masked, max_bytes=sys.maxsize, max_lines=sys.maxsize)
        self._stopping = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        last = Exit.read(self._folder)
        quick_exits = last.quick_exits if last else 0
        resume = time.monotonic() + (min(2 ** (quick_exits - 2), _LONGEST_PAUSE_SECONDS) if quick_exits > 1 else 0)
        while time.monotonic() < resume and not self._stopping:
            time.sleep(0.1)
        if self._stopping:
            return
        began, code = time.monotonic(), None
        try:
            clear(self._folder)  # The last keeper may have been killed.
            code = self._run_app()
        except (OSError, podman.PodmanError) as error:
            self._keep(self._output.say(f"[shiponce] {error}"))
        if not self._stopping:
            ended = Exit(code, min(quick_exits + 1, 10) if time.monotonic() - began < _STABLE_SECONDS else 0)
            self._keep([f"[shiponce] The app {ended}."])
            (self._folder / "exit").write_text(json.dumps(asdict(ended)))
        clear(self._folder)

    def _run_app(self) -> int:
        order = self._order
        launch = order.launch
        if order.container:
            launch = Launch(podman.prepare_run(self._podman, order.container, order.variables), podman.environment())
        assert launch
        with launch.opened() as (command, pass_fds):
            app = subprocess.Popen(
                command,
                env=launch.environment if order.container else {**launch.environment, MARK: self._folder.name},
                cwd=order.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        with suppress(OSError):  # A full disk is no reason to be down.
            (self._folder / "pid").write_text(str(app.pid))
        while app.poll() is None and not self._stopping:
            self._relay(app, 0.1)
        if app.returncode is None:
            self._stop(app, sandboxed=bool(launch.sandbox_options))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(app.pid, signal.SIGKILL)
        last_moment = time.monotonic() + 1
        while self._relay(app, 0.1) and time.monotonic() < last_moment:
            pass
        self._keep(self._output.flush())
        return app.wait()

    def _stop(self, app: "subprocess.Popen[bytes]", sandboxed: bool) -> None:
        first, seconds = psutil.Process(app.pid), self._order.stop_seconds
        if self._order.container:
            command = podman.stop_command(self._podman, math.ceil(seconds))
            stop = subprocess.Popen(command, env=podman.environment(), stdout=subprocess.DEVNULL)
            awaited, seconds = [psutil.Process(stop.pid)], seconds + 5
        else:
            if sandboxed:
                # bubblewrap would end the sandbox with its first process, a shell that may not wait for the server.
                first.suspend()
            awaited = first.children(recursive=True) + ([] if sandboxed else [first])
            for process in awaited:
                with suppress(psutil.Error):
                    process.terminate()
        deadline = time.monotonic() + seconds
        while any(map(_is_alive, awaited)) and time.monotonic() < deadline:
            self._relay(app, 0.02)

    def _relay(self, app: "subprocess.Popen[bytes]", seconds: float) -> bool:
        """False if there was nothing to read."""
        assert app.stdout
        if not select.select([app.stdout], [], [], seconds)[0]:
            return False
        if data := os.read(app.stdout.fileno(), 64 * 1024):
            self._keep(self._output.feed(data))
        else:
            time.sleep(min(seconds, 0.05))
        return bool(data)

    def _keep(self, lines: list[str]) -> None:
        if not lines:
            return
        path = self._folder / "output"
        with suppress(OSError), path.open("ab") as file:
            file.write("\n".join([*lines, ""]).encode())
            if file.tell() > OUTPUT_FILE_BYTES:
                file.flush()
                path.replace(self._folder / "output.1")


def recent_output(folder: Path, max_lines: int) -> list[str]:
    data = b""
    for name in ("output.1", "output"):
        with suppress(FileNotFoundError):
            data += (folder / name).read_bytes()
    return [line.decode(errors="replace") for line in data.split(b"\n")[:-1][-max_lines:]]


def clear(folder: Path) -> None:
    """Kills whatever is left of an instance's app."""
    podman.Podman(folder.name).clear()
    if not (folder / "pid").exists():
        return
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == folder.name:
                for each in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        each.kill()
    (folder / "pid").unlink(missing_ok=True)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


if __name__ == "__main__":
    instance = Path(sys.argv[1]).absolute()
    Keeper(instance, Order.unseal((instance / "launch").read_bytes(), os.environ[KEY])).run()
