"""Reads a source's package.json, and those of its workspaces."""

import json
import re
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

_MAX_WORKSPACES = 500


@dataclass(frozen=True)
class Package:
    """One package.json. A field of the wrong type counts as missing."""

    folder: str  # Empty for the source's root.
    fields: dict[str, Any]

    @property
    def file(self) -> str:
        return self.path("package.json")

    @property
    def scripts(self) -> dict[str, str]:
        return {name: script for name, script in self.table("scripts").items() if script.strip()}

    @property
    def dependencies(self) -> dict[str, str]:
        return self.table("devDependencies") | self.table("dependencies")

    def text(self, field: str) -> str:
        value = self.fields.get(field)
        return value.strip() if isinstance(value, str) else ""

    def table(self, field: str) -> dict[str, str]:
        value = self.fields.get(field)
        return {key: text for key, text in value.items() if isinstance(text, str)} if isinstance(value, dict) else {}

    def path(self, name: str) -> str:
        """Returns the path of one of this package's files, relative to the source's root."""
        return f"{self.folder}/{name}" if self.folder else name

    def command(self, text: str) -> str:
        """Returns a command, to be run in the source's root, that runs `text` in this package's folder."""
        return f"cd {shlex.quote('./' + self.folder)} && {text}" if self.folder else text


def root_package(source: Source) -> Package | None:
    if not (name := source.find("package.json")):
        return None
    if name != "package.json":
        raise BuildFailed(f"npm cannot find {name}. Rename it to package.json, in lower case.")
    return _read(source, "")


def workspaces(source: Source, root: Package) -> list[Package]:
    """Returns the packages that `workspaces` in package.json, or pnpm-workspace.yaml, lists."""
    if not (patterns := _workspace_patterns(source, root)):
        return []
    included = [pattern for pattern in patterns if not pattern.startswith("!")]
    excluded = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    folders = [
        folder
        for folder, _, name in (path.rpartition("/") for path in source.files)
        if folder and name == "package.json" and _matches(folder, included) and not _matches(folder, excluded)
    ]
    if len(folders) > _MAX_WORKSPACES:
        raise BuildFailed(f"The source has more than {_MAX_WORKSPACES} workspaces. Publish only those the app needs.")
    return [_read(source, folder) for folder in folders]


def _read(source: Source, folder: str) -> Package:
    file = Package(folder, {}).file
    try:
        fields = json.loads(source.read(file))
        json.dumps(fields, ensure_ascii=False).encode()  # This raises for a lone surrogate, which no log can hold.
    except (ValueError, RecursionError) as error:
        raise BuildFailed(f"{file} is not valid JSON: {error}. Correct it and publish again.") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("scripts", {}), dict):
        raise BuildFailed(f'{file} must be an object, such as {{"scripts": {{"build": "vite build"}}}}. Correct it.')
    return Package(folder, fields)


def _workspace_patterns(source: Source, root: Package) -> list[str]:
    listed = root.fields.get("workspaces")
    if isinstance(listed, dict):  # Yarn also accepts {"packages": [...]}.
        listed = listed.get("packages")
    patterns = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    # The value of the YAML key `packages` is a list of strings: either [a, b], or a line `- a` for each.
    text = re.sub(r"#.*", "", source.peek("pnpm-workspace.yaml"))
    if value := re.search(r"(?m)^packages:(.*(?:\n(?:[ \t\-\]].*)?)*)", text):
        patterns += [word for word in re.findall(r"""[^\s'",\[\]]+""", value[1]) if word != "-"]
    return patterns


def _matches(folder: str, patterns: list[str]) -> bool:
    for pattern in (each.removeprefix("./").rstrip("/") for each in patterns):
        # fnmatch lets * match a slash, which only ** may do here.
        if fnmatchcase(folder, pattern) and ("**" in pattern or pattern.count("/") == folder.count("/")):
            return True
    return False
