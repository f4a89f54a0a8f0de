"""Decides from a source's files how to build and run it. The same for every back end."""

import difflib
import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.links import is_file_within

_MAX_FILE_BYTES = 1 << 20
_KEYS = ("build", "output", "start", "dockerfile", "health_path")
_MISNAMED = {
    "shiponce.tml": "shiponce.toml",
    **{f"{name}.txt": name for name in ("shiponce.toml", "Dockerfile", "Procfile", "package.json")},
}
_USUAL_OUTPUTS = ("dist", "build", "out", "_site", ".output/public", "build/client", "public")


@dataclass(frozen=True)
class Command:
    """A shell command, run in the source's root with `.venv/bin` and `node_modules/.bin` first on PATH."""

    text: str
    needs: str = ""  # A program that the platform must provide, because the platform chose this command.
    lack: str = ""  # Set if only the platform can make it fail: what the platform then lacks.


@dataclass(frozen=True)
class Site:
    build: tuple[Command, ...]
    outputs: tuple[str, ...]  # One folder to serve; or several, of which the first with an index.html is served.


@dataclass(frozen=True)
class Process:
    build: tuple[Command, ...]
    start: str
    health_path: str = ""  # Empty if the app names none.


@dataclass(frozen=True)
class Container:
    build: tuple[Command, ...]
    dockerfile: str
    health_path: str = ""


Plan = Site | Process | Container

# An uploaded .venv holds the paths of its author's machine.
_VENV = Command(
    "rm -rf .venv && python3 -I -m venv .venv", needs="python3", lack="Python's venv (on Debian, python3-venv)"
)
_NPM_INSTALL = Command("npm install --include=dev --no-audit --no-fund", needs="npm")
_NPM_BUILD = Command("npm run build", needs="npm")


def detect(root: Path) -> Plan:
    """Raises BuildFailed, with the file and the cure. Blocks."""
    source = _Source(root)
    if source.has("shiponce.toml"):
        return _from_settings(source)
    for wrong, proper in _MISNAMED.items():  # Else a server beside an index.html would be served as files.
        if not source.has(proper) and (misnamed := source.has(wrong)):
            raise BuildFailed(f"The source has {misnamed}. Rename it to {proper}; Windows may be hiding its ending.")
    if name := source.has("Dockerfile"):
        return Container((), name)
    if source.has("Procfile"):
        return Process(_installs(source) + _npm_build(source), _web_command(source))
    scripts = _scripts(source)
    if "start" in scripts:
        return Process(_installs(source) + _npm_build(source), "npm start")
    if "build" in scripts:
        return Site((*_npm_install(source), _NPM_BUILD), _USUAL_OUTPUTS)
    if source.has("index.html") == "index.html":
        return Site((), (".",))
    raise BuildFailed(_nothing_recognised(source))


def read_text(path: Path) -> str:
    """A configuration file's text. Blocks."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BuildFailed(f"{path.name} is larger than 1 MiB. Make it smaller.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text(encoding="utf-8-sig")):
            return text
    raise BuildFailed(f"{path.name} is not UTF-8 text; it may be UTF-16 or ANSI. Save it with the encoding UTF-8.")


class _Source:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.names = sorted(path.name for path in root.iterdir())
        self._by_lower_case = {name.lower(): name for name in self.names}

    def has(self, name: str) -> str:
        """The file's name as the source spells it, or empty."""
        found = name if name in self.names else self._by_lower_case.get(name.lower(), "")
        return found if found and self.is_file(found) else ""

    def is_file(self, name: str) -> bool:
        return is_file_within(self.root, name)

    def commands(self, name: str) -> str:
        """Text copied from a web page may have no-break spaces, which look right and split no words."""
        text = read_text(self.root / self.has(name))
        for number, line in enumerate(text.split("\n"), start=1):
            if "\xa0" in line.partition("#")[0]:
                raise BuildFailed(f"Line {number} of {name} has a no-break space. Type its spaces again.")
        return text


def _from_settings(source: _Source) -> Plan:
    settings = _read_settings(source)
    kinds = [key for key in ("output", "start", "dockerfile") if key in settings]
    if len(kinds) != 1:
        raise BuildFailed(
            f"shiponce.toml has {' and '.join(kinds) or 'nothing to publish'}. Give it exactly one of "
            'output = "folder to serve", start = "command that listens on $PORT" or dockerfile = "Dockerfile".'
        )
    health_path = settings.get("health_path", "")
    if health_path and not re.fullmatch(r"/[!-~]{0,1000}", health_path):
        raise BuildFailed('In shiponce.toml, health_path must be a URL\'s path with no spaces, such as "/health".')
    build = (Command(settings["build"]),) if "build" in settings else ()
    if "start" in settings:
        installs_itself = re.search(r"\s(install|ci|sync)($|[\s;&|)])", settings.get("build", ""))
        return Process(build if installs_itself else _installs(source) + build, settings["start"], health_path)
    if "output" in settings:
        return Site(build, (_inner_path("output", settings["output"]),))
    dockerfile = _inner_path("dockerfile", settings["dockerfile"])
    if not build and not source.is_file(dockerfile):
        raise BuildFailed(f"shiponce.toml names the dockerfile {dockerfile!r}, which is not there. Correct the path.")
    return Container(build, dockerfile, health_path)


def _read_settings(source: _Source) -> dict[str, str]:
    try:
        settings = tomllib.loads(source.commands("shiponce.toml"))
    except (ValueError, RecursionError) as error:
        raise BuildFailed(
            f'shiponce.toml is not valid TOML: {error}. Write each line as key = "value", with straight quotes, and '
            "with / in paths."
        ) from error
    for key, value in settings.items():
        if key not in _KEYS:
            close = difflib.get_close_matches(key.lower()[:100], _KEYS, n=1)
            cure = f"Did you mean {close[0]}?" if close else f"Use only {', '.join(_KEYS)}, with no [section]."
            raise BuildFailed(f"shiponce.toml has the unknown key {key[:100]!r}. {cure}")
        if not isinstance(value, str) or "\0" in value or len(value.encode()) > 65536:
            raise BuildFailed(f'In shiponce.toml, {key} must be text of at most 64 KiB. Write it as {key} = "…".')
        # TOML takes the \b of "dist\browser" for a backspace. Only a command has a use for tabs and line ends.
        if re.search(r"[\b\f\r]" if key in ("build", "start") else r"[\b\f\r\t\n]", value.strip()):
            raise BuildFailed(f"In shiponce.toml, {key} has a \\ that TOML takes for an escape. Write paths with /.")
    return {key: value.strip() for key, value in settings.items() if value.strip()}


def _inner_path(key: str, text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise BuildFailed(f"In shiponce.toml, {key} is {text!r}. Give a path inside the source, with no leading /.")
    return str(path)


def _web_command(source: _Source) -> str:
    for line in source.commands("Procfile").splitlines():
        name, _, command = line.partition(":")
        if name.strip().lower() == "web" and command.strip():
            return command.strip()
    raise BuildFailed("Procfile has no web process. Add a line such as `web: node server.js`, listening on $PORT.")


def _package(source: _Source) -> dict[str, Any]:
    if not (name := source.has("package.json")):
        return {}
    if name != "package.json":
        raise BuildFailed(f"npm cannot find {name}. Rename it to package.json, in lower case.")
    try:
        package = json.loads(read_text(source.root / name))
    except (ValueError, RecursionError) as error:
        raise BuildFailed(f"package.json is not valid JSON: {error}. Correct it and publish again.") from error
    if not isinstance(package, dict) or not isinstance(package.get("scripts", {}), dict):
        raise BuildFailed('package.json must be an object, such as {"scripts": {"build": "vite build"}}. Correct it.')
    return package


def _scripts(source: _Source) -> set[str]:
    return {name for name, script in _package(source).get("scripts", {}).items() if script}


def _npm_install(source: _Source) -> tuple[Command, ...]:
    return (_NPM_INSTALL,) if source.has("package.json") else ()


def _npm_build(source: _Source) -> tuple[Command, ...]:
    return (_NPM_BUILD,) if "build" in _scripts(source) else ()


def _installs(source: _Source) -> tuple[Command, ...]:
    name = source.has("requirements.txt")
    return ((_VENV, Command(f".venv/bin/pip install -r {name}")) if name else ()) + _npm_install(source)


def _nothing_recognised(source: _Source) -> str:
    if source.has("package.json"):
        return 'package.json has no "start" or "build" script. Add one, or a shiponce.toml that says what to serve.'
    for name in ("index.html", "index.htm", "index.html.txt"):
        if found := source.has(name):
            return f"The source has {found}, but no index.html. Rename it to exactly that."
    has = ", ".join(source.names[:10]) + (", …" if len(source.names) > 10 else "") or "nothing"
    return (
        "There is nothing to publish: the source's top folder needs an index.html, package.json, Procfile, Dockerfile "
        f"or shiponce.toml, and has {has}. Add one, or publish the folder that has it."
    )
