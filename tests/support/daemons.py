"""Servers that a test runs as child processes."""

import subprocess
from contextlib import contextmanager

from tests.support.programs import need
from tests.support.waiting import until


@contextmanager
def daemon(folder, name, *arguments, is_ready=lambda: True, env=None):
    """Runs a program until the block ends, with its output in `<folder>/<name>.log`."""
    log = folder / f"{name}.log"
    with log.open("ab") as output:
        command = [need(name), *map(str, arguments)]
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
    try:
        until(lambda: process.poll() is not None or is_ready(), timeout=180, interval=0.1)
        assert process.poll() is None, f"{name} ended: {log.read_text()[-3000:]}"
        yield process
    finally:
        process.kill()
        process.wait()
