"""The process that supervisord runs for each instance. It runs the app, masks its output and stops it gracefully.

supervisord does not run the app directly, because secrets would then be in its configuration and its logs. Stored
configuration starts this module by name, so it must not be moved. It uses these files in the instance's folder:

launch              the encrypted RunSpec, whose key is only in supervisord's environment
pid                 the id of the app's first process, once that has started
crashes, hangs      how often the app was restarted; see restart_counts.py
exit                how the app's last run ended
network             the ports that the app listens on, if it has a network of its own
output, output.1    what the app printed, with secrets masked
"""

import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
from cryptography.fernet import Fernet

from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.limits.spec import Limits
from shiponce.orchestrator.local import podman, restart_counts
from shiponce.orchestrator.local.data.use import DataUse
from shiponce.orchestrator.local.launch import Launch
from shiponce.orchestrator.local.network.namespace import Network
from shiponce.orchestrator.local.network.spec import NetworkSpec
from shiponce.orchestrator.output import Output
from shiponce.process_list import all_processes
from shiponce.v1.deployment_pb2 import Variable

KEY = "SHIPONCE_KEEPER_KEY"  # The environment variable that holds the key to the `launch` file.
MARK = "SHIPONCE_INSTANCE"  # The environment variable by which an instance's processes are found.
OUTPUT_FILE_BYTES = 1 << 20
_STABLE_SECONDS = 10  # A run that is shorter than this counts as a quick exit.
_LONGEST_PAUSE_SECONDS = 30


@dataclass(frozen=True)
class RunSpec:
    """Everything that a keeper needs to run an app. Exactly one of `launch` and `container` is set.

    The field names are the format of the `launch` file, so they must not be renamed.
    """

    folder: str
    stop_seconds: float
    variables: dict[str, str] = field(repr=False)
    unmasked: list[str]
    launch: Launch | None = None
    container: podman.Container | None = None
    network: NetworkSpec | None = None  # This is None for the host's network.
    limits: Limits | None = None  # A container has at most a limit on its data here, as podman enforces the others.
    data_root: str = ""  # If the app has a data folder, this is the root that data/folder.py describes.

    def seal(self, key: str) -> bytes:
        # The released keeper fails on a field that it does not know, so an app that needs no new field gets none.
        fields = {name: value for name, value in asdict(self).items() if value or name != "data_root"}
        return Fernet(key).encrypt(json.dumps(fields).encode())

    @classmethod
    def unseal(cls, sealed: bytes, key: str) -> "RunSpec":
        fields = json.loads(Fernet(key).decrypt(sealed))
        if fields.get("limits"):
            fields["limits"] = Limits(**fields["limits"])
        fields["network"] = NetworkSpec.from_fields(network) if (network := fields.get("network")) else None
        launch, container = fields.pop("launch"), fields.pop("container")
        return cls(**fields, launch=launch and Launch(**launch), container=container and podman.Container(**container))


Order = RunSpec  # The released name of this class, which must stay importable.


@dataclass(frozen=True)
class Exit:
    """How an app's last run ended, as stored in the `exit` file."""

    code: int | None  # This is None if the app was not started.
    quick_exits: int  # The number of consecutive quick exits, which sets the pause before the next start.
    exceeded_limit: str = ""  # The message of the limit for which the app was stopped, or not started.

    @classmethod
    def read(cls, folder: Path) -> "Exit | None":
        try:
            return cls(**json.loads((folder / "exit").read_text()))
        except (FileNotFoundError, ValueError):
            return None

    def to_json(self) -> str:
        # During an upgrade, the released orchestrator may read this. It fails on a field that it does not know.
        return json.dumps({name: value for name, value in asdict(self).items() if value != ""})

    def __str__(self) -> str:
        if self.exceeded_limit:
            return self.exceeded_limit
        if self.code is None:
            return "could not be started"
        return f"exited with code {self.code}" if self.code >= 0 else f"was ended by signal {-self.code}"


class Keeper:
    """Runs an app until it exits or the keeper gets SIGTERM. If the keeper exits, supervisord starts another."""

    def __init__(self, folder: Path, spec: RunSpec) -> None:
        self._folder, self._spec = folder, spec
        self._podman = podman.Podman(folder.name)
        masked = [Variable(value=value) for name, value in spec.variables.items() if name not in spec.unmasked]
        self._output = Output(masked, max_bytes=sys.maxsize, max_lines=sys.maxsize)
        self._network = Network(spec.network, folder)
        self._stopping = False
        self._exceeded_limit = ""
        self._data: DataUse | None = None  # This is set during each run of an app that has a data folder.

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        with self._network:
            self._run_once()
            # The network holds the requests that came as the app exited, so it is kept for the app's next run.
            while self._network.is_up() and not self._stopping:
                self._run_once()

    def _run_once(self) -> None:
        last = Exit.read(self._folder)
        quick_exits = last.quick_exits if last else 0
        pause = min(2 ** (quick_exits - 2), _LONGEST_PAUSE_SECONDS) if quick_exits > 1 else 0
        start_at = time.monotonic() + pause
        while time.monotonic() < start_at and not self._stopping and Exit.read(self._folder):
            time.sleep(0.1)
        if self._stopping:
            return
        began, code, self._exceeded_limit = time.monotonic(), None, ""
        try:
            clear(self._folder)  # If the previous keeper was killed, its app may still be running.
            if self._spec.data_root:
                self._data = DataUse(Path(self._spec.data_root))
                self._data.wait_to_start(lambda: self._stopping)
            code = None if self._stopping else self._run_within_limits()
        except (OSError, podman.PodmanError) as error:
            self._store_lines(self._output.say(f"[shiponce] {error}"))
        if not self._must_stop_app():
            was_quick = time.monotonic() - began < _STABLE_SECONDS
            ended = Exit(code, min(quick_exits + 1, 10) if was_quick else 0, self._exceeded_limit)
            self._store_lines([f"[shiponce] The app {ended}."])
            restart_counts.add(self._folder, "crashes")
            try:
                (self._folder / "exit").write_text(ended.to_json())
            except OSError:  # The disk is full. The next run will not know of this exit, so it cannot pause for it.
                time.sleep(1)
        clear(self._folder)
        if self._data:
            self._data.close()
            self._data = None

    def _must_stop_app(self) -> bool:
        return self._stopping or bool(self._data and self._data.was_told_to_stop)

    def _run_within_limits(self) -> int | None:
        if not self._spec.limits:
            self._network.start()
            return self._run_app(None)
        # The folder above the app's also holds its home folder.
        folders = [] if self._spec.container else [Path(self._spec.folder).parent]
        folders += [Path(self._spec.data_root, "current")] if self._spec.data_root else []
        with closing(Enforcer(self._spec.limits, folders)) as enforcer:
            enforcer.open()
            self._network.start()  # The app's files are measured meanwhile.
            self._exceeded_limit = enforcer.exceeded_at_start()
            if self._exceeded_limit:
                return None
            code = self._run_app(enforcer)
            if not self._stopping:
                # The output file also holds earlier runs, whose errors must not be blamed on this one.
                since_last_exit = "\n".join(recent_output(self._folder, 30)).rpartition("[shiponce] The app")[2]
                self._exceeded_limit = enforcer.finish(code, since_last_exit)
            return code

    def _run_app(self, enforcer: Enforcer | None) -> int:
        spec = self._spec
        launch = spec.launch
        if spec.container:
            launch = Launch(podman.prepare_run(self._podman, spec.container, spec.variables), podman.environment())
        assert launch
        with launch.opened() as (command, pass_fds):
            command = self._network.wrap(command)
            app = subprocess.Popen(
                enforcer.wrap(command) if enforcer else command,
                env=launch.environment if spec.container else {**launch.environment, MARK: self._folder.name},
                cwd=spec.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        if enforcer:
            enforcer.watch(app.pid)
        with suppress(OSError):  # The app must keep running even if the disk is full.
            (self._folder / "pid").write_text(str(app.pid))
        while app.poll() is None and not self._must_stop_app() and not self._network.has_failed():
            if self._data:
                self._data.answer_requests(lambda: self._first_pid(app))
            self._copy_output(app, 0.1)
        if app.returncode is None:
            self._stop(app, sandboxed=bool(launch.sandbox_options))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(app.pid, signal.SIGKILL)
        read_until = time.monotonic() + 1
        while self._copy_output(app, 0.1) and time.monotonic() < read_until:
            pass
        self._store_lines(self._output.flush())
        code = app.wait()
        self._network.raise_if_failed()
        return code

    def _first_pid(self, app: "subprocess.Popen[bytes]") -> int | None:
        """A container's processes do not descend from the podman that runs it."""
        if not self._spec.container:
            return app.pid
        with suppress(OSError, ValueError):
            return int(self._podman.pid_file.read_text())
        return None

    def _stop(self, app: "subprocess.Popen[bytes]", sandboxed: bool) -> None:
        """Asks the app to exit, and waits for it for up to `stop_seconds`."""
        first, seconds = psutil.Process(app.pid), self._spec.stop_seconds
        if self._spec.container:
            command = podman.stop_command(self._podman, math.ceil(seconds))
            stop = subprocess.Popen(command, env=podman.environment(), stdout=subprocess.DEVNULL)
            awaited, seconds = [psutil.Process(stop.pid)], seconds + 5
        else:
            if sandboxed:
                # bubblewrap kills the whole sandbox when its first process exits, and that may be a shell which does
                # not wait for the server. Suspending bubblewrap gives the server time to finish.
                first.suspend()
            # Parents come before their children, so that a start script runs its trap and not its next line.
            awaited = ([] if sandboxed else [first]) + first.children(recursive=True)
            for process in awaited:
                with suppress(psutil.Error):
                    process.terminate()
        deadline = time.monotonic() + seconds
        while any(map(_is_alive, awaited)) and time.monotonic() < deadline:
            self._copy_output(app, 0.02)

    def _copy_output(self, app: "subprocess.Popen[bytes]", seconds: float) -> bool:
        """Waits up to `seconds` for output from the app and stores it. Returns False if there was none."""
        assert app.stdout
        if not select.select([app.stdout], [], [], seconds)[0]:
            return False
        if data := os.read(app.stdout.fileno(), 64 * 1024):
            self._store_lines(self._output.feed(data))
        else:
            time.sleep(min(seconds, 0.05))
        return bool(data)

    def _store_lines(self, lines: list[str]) -> None:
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


def forget_exit(folder: Path) -> None:
    """Lets an app that kept failing start again at once, and be checked as a new one is."""
    (folder / "exit").unlink(missing_ok=True)


def clear(folder: Path) -> None:
    """Kills whatever is left of an instance's app."""
    podman.Podman(folder.name).clear()
    if not (folder / "pid").exists():
        return
    for process in all_processes():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == folder.name:
                for each in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        each.kill()
    (folder / "pid").unlink(missing_ok=True)


def _is_alive(process: psutil.Process) -> bool:
    """This repeats `disk.processes.is_alive`, because importing that package would cost every keeper memory."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


if __name__ == "__main__":
    instance = Path(sys.argv[1]).absolute()
    Keeper(instance, RunSpec.unseal((instance / "launch").read_bytes(), os.environ[KEY])).run()
