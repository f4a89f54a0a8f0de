"""The files through which a command other than the build reports, so that any later orchestrator can follow it.

<app>/commands/<id>/output   a named pipe, which has a writer for as long as a process of the command holds it
                    exit     the exit code, written by the shell that waits for the command
                    url      a copy of SHIPONCE_URL_FILE, made by the same shell
                    started  an empty file, from whose modification time the deadline counts

A command's id is its job's id. A job may also remove previews, and each of those commands has the job's id, a hyphen
and the preview's name.

The disk may fill up while the command runs, and its outcome must not be lost then. So `exit` and `url` start out filled
with NUL bytes, and are overwritten in place. A script would fail if it could not write SHIPONCE_URL_FILE, so that file
is in a folder in memory. If the disk is full already, all the files are there, so that a delete can still run.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from shiponce import disk_space
from shiponce.orchestrator.disk import files

_FILE_BYTES = 4096
# Only Linux has /dev/shm, a folder in memory. Elsewhere, the temporary folder takes its place.
_MEMORY = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())

# This shell script runs the command in $1, reports to the folder $2, and kills the command's background processes.
WRAPPER_SCRIPT = f"""
"$0" -c "$1"; code=$?
[ ! -f "$SHIPONCE_URL_FILE" ] || {{ command -p head -c {_FILE_BYTES - 1} "$SHIPONCE_URL_FILE"; echo; }} 1<> "$2/url"
echo $code 1<> "$2/exit"
kill -s KILL 0
"""


class Report:
    """The files of one command, which may not exist yet. Every method blocks."""

    def __init__(self, app_folder: Path, command_id: str) -> None:
        self._on_disk = app_folder / "commands" / command_id
        self._in_memory = _MEMORY / f"{_prefix(app_folder)}{command_id}"
        self.url_file = self._in_memory / "url-file"
        is_in_memory = _is_ours(self._in_memory) and (self._in_memory / "output").exists()
        self.folder = self._in_memory if is_in_memory else self._on_disk

    @property
    def pipe(self) -> Path:
        return self.folder / "output"

    def create(self) -> None:
        """Makes new files for one run of the command."""
        self.delete()
        self._in_memory.mkdir(mode=0o700)
        try:
            self._create_in(self._on_disk)
        except OSError as error:
            files.delete(self._on_disk)
            if not disk_space.is_full_error(error):
                raise
            self._create_in(self._in_memory)

    def _create_in(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("exit", "url"):
            (folder / name).write_bytes(bytes(_FILE_BYTES))
        (folder / "started").touch()
        os.mkfifo(self.pipe, 0o600)  # This comes last, because it marks the command as started.

    def exit_code(self) -> int | None:
        with suppress(ValueError):
            return int(self._read("exit"))
        return None

    def url(self) -> bytes:
        """Returns what the command wrote to SHIPONCE_URL_FILE. It is empty only if the command made no such file."""
        return self._read("url")

    def _read(self, name: str) -> bytes:
        with suppress(OSError), (self.folder / name).open("rb") as file:
            return file.read(_FILE_BYTES).rstrip(b"\0")
        return b""

    def free_memory(self) -> None:
        """Call it when the command has ended. A report that is in memory stays until the app's next command."""
        if self.folder != self._in_memory and _is_ours(self._in_memory):
            files.delete(self._in_memory)

    def delete(self) -> None:
        files.delete(self._on_disk)
        self.folder = self._on_disk
        self.free_memory()


def job_id_of(command_id: str) -> str:
    return command_id.partition("-")[0]


def command_ids_with_reports(app_folder: Path) -> set[str]:
    prefix = _prefix(app_folder)
    in_memory = [path.name.removeprefix(prefix) for path in _MEMORY.glob(f"{prefix}*") if _is_ours(path)]
    return {*files.names_in(app_folder / "commands"), *in_memory}


def _prefix(app_folder: Path) -> str:
    return f"shiponce-{hashlib.sha256(os.fsencode(app_folder)).hexdigest()[:16]}-"


def _is_ours(path: Path) -> bool:
    """Every user can create files in the folder in memory, so one that another user owns is ignored."""
    try:
        return path.lstat().st_uid == os.geteuid()
    except FileNotFoundError:
        return False
