"""One container of a build: its log, its deadline and the programs that it runs."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shiponce.orchestrator.failures import Failed, PlatformFailed
from shiponce.orchestrator.kubernetes.builder import BuildSpec, StageResult, to_frame
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import Variable

# Output is read for at most this long after a program ends, because a daemon that it started may keep writing.
_DRAIN_SECONDS = 2
_COMPRESSORS = {".gz": "gzip --fast --no-name", ".zst": "zstd -1"}


class Stage:
    """Runs one stage's programs and writes its log.

    Output is masked here, so that no secret reaches the node's disk or the cluster's log collector.
    """

    def __init__(self, spec: BuildSpec, variables: Sequence[Variable], timeout_failure: Failed) -> None:
        self.spec, self.result, self.folder = spec, StageResult(), Path.cwd()
        self.variables = variables
        self.output = Output(variables, spec.max_log_bytes)
        self._deadline, self._timeout_failure = time.monotonic() + spec.timeout_seconds, timeout_failure

    @contextlib.contextmanager
    def enforcing_deadline(self) -> Iterator[None]:
        """Ends the builder's own code too if it blocks, as when it opens a named pipe that the app's code has left."""

        def time_out(*_: object) -> None:
            raise self._timeout_failure

        signal.signal(signal.SIGALRM, time_out)
        # The margin lets `run` notice the deadline first, and log the last output of its program.
        signal.setitimer(signal.ITIMER_REAL, self.spec.timeout_seconds + _DRAIN_SECONDS + 1)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def say(self, text: str) -> None:
        """Adds a line of the builder's own to the log, with secrets masked."""
        self.write(self.output.say(text))

    def write(self, lines: list[str]) -> None:
        for line in lines:
            self.result.lines += 1
            sys.stdout.buffer.write(to_frame(self.result.lines, line))
        sys.stdout.buffer.flush()

    def run_or_fail(self, problem: str, *command: str | Path) -> None:
        """Runs one of the platform's commands, and raises PlatformFailed if it fails. Only its stderr is logged."""
        if self.run(["/bin/sh", "-c", 'exec "$@" >/dev/null', "sh", *command]):
            raise PlatformFailed(f"{problem} Publish again, and tell the platform's operator if it happens again.")

    def pack(self, archive: Path, folder: Path, *names: str, owner: int = 0) -> bool:
        """Writes these paths in `folder` to a .tar.gz or .tar.zst file, or returns False.

        Files with the same contents, modes and times give the same archive, so an unchanged layer keeps its digest.
        """
        options = ("--sort=name", "--numeric-owner", f"--owner={owner}", f"--group={owner}", "--format=gnu")
        compression = f"--use-compress-program={_COMPRESSORS[archive.suffix]}"
        return not self.run(["tar", "--create", *options, compression, f"--file={archive}", "--", *names], folder)

    def run(
        self, command: Sequence[str | Path], folder: Path | None = None, extra_environment: Mapping[str, str] = {}
    ) -> int:
        """Runs a program, logs its output and returns its exit code. Its background processes are killed."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SHIPONCE_")}
        with subprocess.Popen(
            command,
            cwd=folder,
            env={**environment, **extra_environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        ) as process:
            assert process.stdout
            pipe = process.stdout.fileno()
            try:
                while process.poll() is None:
                    if time.monotonic() > self._deadline:
                        raise self._timeout_failure
                    if not self._copy_output(pipe, 0.1):
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            process.wait(0.05)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                until = time.monotonic() + _DRAIN_SECONDS
                while self._copy_output(pipe, 0) and time.monotonic() < until:
                    pass
                self.write(self.output.flush())
        return process.returncode

    def _copy_output(self, pipe: int, seconds: float) -> bool:
        data = os.read(pipe, 1 << 16) if select.select([pipe], [], [], seconds)[0] else b""
        self.write(self.output.feed(data))
        return bool(data)
