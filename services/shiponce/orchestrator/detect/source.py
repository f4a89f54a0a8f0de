"""Read-only access to a source's files. It never follows a link out of the source. It does blocking I/O."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.symlinks import is_file_within

_MAX_FILE_BYTES = 1 << 20
_GENERATED_FOLDERS = ("node_modules", "__pycache__", "site-packages")


def read_text(path: Path) -> str:
    """Reads a configuration file, and raises BuildFailed if it is too large or not UTF-8."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BuildFailed(f"{path.name} is larger than 1 MiB. Make it smaller.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text(encoding="utf-8-sig")):
            return text
    raise BuildFailed(f"{path.name} is not UTF-8 text; it may be UTF-16 or ANSI. Save it with the encoding UTF-8.")


class Source:
    """A source's folder. `find` ignores letter case, as Windows and macOS do. The other methods take exact paths."""

    def __init__(self, root: Path, without: str = "") -> None:
        """`without` names a file in the root that `find` is not to find."""
        self.root, self.without = root, without
        self.names = sorted(path.name for path in root.iterdir() if path.name != without)
        self._by_lower_case = {name.lower(): name for name in self.names}

    def find(self, *names: str) -> str:
        """Returns the first of these files that is in the root, as the source spells it, or an empty string."""
        for name in names:
            found = name if name in self.names else self._by_lower_case.get(name.lower(), "")
            if found and self.is_file(found):
                return found
        return ""

    def is_file(self, path: str) -> bool:
        return is_file_within(self.root, path)

    def read(self, path: str) -> str:
        """Returns a configuration file's text, or an empty string if there is no such file. See `read_text`."""
        return read_text(self.root / path) if self.is_file(path) else ""

    def peek(self, path: str, max_bytes: int = 256 << 10) -> str:
        """Returns the start of a file, to search it for a pattern, or an empty string if there is no such file.

        Unlike `read`, it accepts every size and encoding.
        """
        if not self.is_file(path):
            return ""
        with (self.root / path).open("rb") as file:
            return file.read(max_bytes).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def read_commands_file(self, name: str) -> str:
        """Reads a file that contains shell commands, and rejects no-break spaces.

        Text copied from a web page often has them. They look like spaces, but a shell does not split words at them.
        """
        text = self.read(self.find(name))
        for number, line in enumerate(text.split("\n"), start=1):
            if "\xa0" in line.partition("#")[0]:
                raise BuildFailed(f"Line {number} of {name} has a no-break space. Type its spaces again.")
        return text

    @cached_property
    def files(self) -> list[str]:
        """The path of each file, shallowest first, without those in hidden folders and installed dependencies."""
        return sorted(self._walk(), key=lambda path: (path.count("/"), path))

    def _walk(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if not name.startswith(".") and name not in _GENERATED_FOLDERS]
            prefix = Path(folder).relative_to(self.root).as_posix()
            yield from (name if prefix == "." else f"{prefix}/{name}" for name in names)
