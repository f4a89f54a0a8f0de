"""Uses too much of what its argument names, and then waits. It stops by itself at a size that cannot hurt the host."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEGABYTE = b"x" * (1 << 20)
MOST_MEGABYTES = 400
MOST_PROCESSES = 256


def memory():
    return [bytearray(MEGABYTE) for _ in range(MOST_MEGABYTES)]


def files_in_memory():
    files("/tmp")


def forks():
    """Each process goes on forking, and none minds being refused."""
    for _ in range(MOST_PROCESSES.bit_length() - 1):
        try:
            os.fork()
        except OSError:
            time.sleep(0.01)


def files(folder=".", count=MOST_MEGABYTES):
    for number in range(count):
        Path(folder, f"file{number}").write_bytes(MEGABYTE)


def empty_files():
    for number in range(20_000):
        Path(f"file{number}").touch()


def deleted_files():
    held = [tempfile.TemporaryFile(dir=".") for _ in range(50)]  # noqa: SIM115 (they must stay open)
    for file in held:
        file.write(MEGABYTE)
    return held


def one_file():
    with tempfile.TemporaryFile(dir=".") as file:
        os.posix_fallocate(file.fileno(), 0, MOST_MEGABYTES << 20)


def fallocate():
    sys.exit(subprocess.run(f"fallocate -l {MOST_MEGABYTES}M big; exit $?", shell=True).returncode)


def many_fallocates():
    for number in range(MOST_MEGABYTES // 20):
        with Path(f"file{number}").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 20 << 20)


def spread():
    """No one folder is past the limit."""
    for folder in (".", Path.home()):
        files(folder, 20)


if __name__ == "__main__":
    kept = globals()[sys.argv[1]]()
    time.sleep(120)
