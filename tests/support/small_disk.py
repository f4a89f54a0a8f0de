"""A small file system that a test can fill. Mounting one needs root."""

import os
import subprocess
import sys
from contextlib import contextmanager

# Takes all the room, prints a line, and then goes on taking whatever is freed.
_FILLER = """
import itertools, os, sys, time
folder, resource = sys.argv[1:]
big, names = os.open(f"{folder}/big", os.O_CREAT | os.O_WRONLY), itertools.count()
has_told, parent = False, os.getppid()
while os.getppid() == parent:
    for size in (1 << 20, 1024):
        try:
            while True:
                os.write(big, bytes(size)) if resource == "blocks" else os.mknod(f"{folder}/{next(names)}")
        except OSError:
            pass
    if not has_told:
        os.fsync(big)
        has_told = print("full", flush=True) is None
    time.sleep(0.001)
"""


class CannotMount(Exception):
    pass


@contextmanager
def small_disk(folder, kind="tmpfs", megabytes=64, inodes=4096):
    """Mounts a "tmpfs", or an "ext4" in a file beside the folder, until the block ends."""
    folder.mkdir()
    if kind == "tmpfs":
        _run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m,nr_inodes={inodes},mode=755", "tmpfs", folder)
    else:
        image = folder.with_suffix(".image")
        _run("mkfs.ext4", "-q", "-b", "4096", "-N", str(inodes), image, f"{megabytes}M")
        _run("mount", "-o", "loop", image, folder)
    try:
        yield folder
    finally:
        _run("umount", "--lazy", folder)


@contextmanager
def filled(disk, resource="blocks"):
    """Keeps the disk without "blocks" or "inodes" until the block ends, as a program that never stops writing would."""
    assert os.path.ismount(disk), "Only a disk of the test's own may be filled."
    folder = disk / "filler"
    folder.mkdir()
    filler = subprocess.Popen([sys.executable, "-ISc", _FILLER, folder, resource], stdout=subprocess.PIPE)
    try:
        assert filler.stdout.readline() == b"full\n"
        yield
    finally:
        filler.kill()
        filler.communicate()
        subprocess.run(["rm", "-rf", folder], check=True)


def fill_once(disk):
    """Takes the room that the disk has now, with the file "large file"."""
    assert os.path.ismount(disk), "Only a disk of the test's own may be filled."
    subprocess.run(["dd", "if=/dev/zero", f"of={disk / 'large file'}", "bs=64k"], capture_output=True)


def _run(*command):
    try:
        subprocess.run(command, capture_output=True, text=True, check=True)
    except FileNotFoundError as error:
        raise CannotMount(f"`{command[0]}` is not on PATH.") from error
    except subprocess.CalledProcessError as error:
        raise CannotMount(f"`{command[0]}` failed, as it does for any user but root: {error.stderr}") from error
