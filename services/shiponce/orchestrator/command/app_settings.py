"""Reads `release` and `data` from a source, so that the operator's commands can be told of them, and the user too.

This back end acts on neither, and the rest of a source's files is for the operator's commands to judge. So a file that
cannot be read is named in the log, and fails no build.
"""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.disk import files
from shiponce.orchestrator.failures import BuildFailed

_FILE = "app-settings.json"
_MAX_VALUE_BYTES = 64 * 1024  # Linux refuses to start a program with a variable of more than 128 KiB.


class AppSettings(BaseModel):
    """What a source asks for. It is stored in the artifact's folder, and the field names are the file format."""

    release: str = ""
    data: str = ""
    is_unreadable: bool = False

    @classmethod
    def of_source(cls, folder: Path) -> Self:
        source = Source(folder)
        try:
            settings = tomllib.loads(source.read(source.find("shiponce.toml")))
            release = _text(settings.get("release", "")) or _text(_procfile_release(source))
            return cls(release=release, data=_text(settings.get("data", "")))
        except (BuildFailed, ValueError, RecursionError):
            return cls(is_unreadable=True)

    @classmethod
    def load(cls, artifact_folder: Path) -> Self:
        try:
            return cls.model_validate_json((artifact_folder / _FILE).read_bytes())
        except FileNotFoundError:  # The source is a reference, or the released version built it.
            return cls()

    def save(self, artifact_folder: Path) -> None:
        if self != AppSettings():
            files.write_durably(artifact_folder / _FILE, self.model_dump_json().encode())

    def notes(self) -> list[str]:
        notes = []
        if self.is_unreadable:
            notes.append(
                "No release step or data folder is passed to the platform's deploy command. To pass them, make "
                "shiponce.toml valid TOML, and give each as text of at most 64 KiB."
            )
        if self.release:
            notes.append(
                "The app has a release step, which shiponce does not run on this platform. It is passed to the "
                "platform's own deploy command. Ask the operator whether that runs it."
            )
        if self.data:
            notes.append(
                "shiponce.toml names a data folder, which shiponce neither keeps nor backs up on this platform. It is "
                "passed to the platform's own deploy command. Unless the operator says that this keeps it, expect its "
                "files to be lost at the next publish."
            )
        return notes


def _procfile_release(source: Source) -> str:
    for line in source.peek(source.find("Procfile")).split("\n"):
        name, _, command = (part.strip() for part in line.partition(":"))
        if name.lower() == "release" and command:
            return command
    return ""


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value or len(value.encode()) > _MAX_VALUE_BYTES:
        raise ValueError("It cannot be put in an environment variable.")
    return value.strip()
