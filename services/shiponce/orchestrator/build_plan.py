"""Decides from a source's files how to build and run it. Every back end that builds sources uses these rules."""

import difflib
import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.symlinks import is_file_within

_MAX_FILE_BYTES = 1 << 20
_KEYS = ("build", "output", "start", "dockerfile", "health_path", "port")
_MISNAMED = {
    "shiponce.tml": "shiponce.toml",
    **{f"{name}.txt": name for name in ("shiponce.toml", "Dockerfile", "Procfile", "package.json")},
}
_USUAL_OUTPUTS = ("dist", "build", "out", "_site", ".output/public", "build/client", "public")


@dataclass(frozen=True)
class BuildCommand:
    """A shell command, run in the source's root with `.venv/bin` and `node_modules/.bin` first on PATH."""

    text: str
    # A program that the platform must provide, because the platform chose this command and the app did not.
    required_program: str = ""
    # Set for a command that can only fail because something is missing from the platform. It names that thing.
    missing_if_fails: str = ""


@dataclass(frozen=True)
class StaticSitePlan:
    """The app is a folder of static files, which the `build` commands may have to generate first."""

    build: tuple[BuildCommand, ...]
    # A single folder is always served. Of several, the first that has an index.html is served.
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class ProcessPlan:
    """The app is a server that the shell command `start` runs."""

    build: tuple[BuildCommand, ...]
    start: str
    health_path: str = ""  # This is empty if the app does not set one.
    port: int = 0  # The port that the server listens on, or 0 if the app does not say.


@dataclass(frozen=True)
class ContainerPlan:
    """The app is a server in a container, whose image is built from `dockerfile`."""

    build: tuple[BuildCommand, ...]
    dockerfile: str
    health_path: str = ""
    port: int = 0


BuildPlan = StaticSitePlan | ProcessPlan | ContainerPlan

# An uploaded .venv is deleted first, because it contains absolute paths from its author's machine.
_VENV = BuildCommand(
    "rm -rf .venv && python3 -I -m venv .venv",
    required_program="python3",
    missing_if_fails="Python's venv (on Debian, python3-venv)",
)
_NPM_INSTALL = BuildCommand("npm install --include=dev --no-audit --no-fund", required_program="npm")
_NPM_BUILD = BuildCommand("npm run build", required_program="npm")


def detect(root: Path) -> BuildPlan:
    """Returns the plan for the source in `root`, or raises BuildFailed naming the file to fix. It does blocking I/O."""
    source = _SourceFolder(root)
    if source.find("shiponce.toml"):
        return _from_settings(source)
    # Without this check, a server with a misnamed Procfile beside an index.html would be served as static files.
    for wrong, proper in _MISNAMED.items():
        if not source.find(proper) and (misnamed := source.find(wrong)):
            raise BuildFailed(f"The source has {misnamed}. Rename it to {proper}; Windows may be hiding its extension.")
    if name := source.find("Dockerfile"):
        return ContainerPlan((), name)
    if source.find("Procfile"):
        return ProcessPlan(_install_commands(source) + _npm_build(source), _web_command(source))
    scripts = _scripts(source)
    if "start" in scripts:
        return ProcessPlan(_install_commands(source) + _npm_build(source), "npm start")
    if "build" in scripts:
        return StaticSitePlan((*_npm_install(source), _NPM_BUILD), _USUAL_OUTPUTS)
    if source.find("index.html") == "index.html":
        return StaticSitePlan((), (".",))
    raise BuildFailed(_explain_unrecognised_source(source))


def read_text(path: Path) -> str:
    """Reads a configuration file, and raises BuildFailed if it is too large or not UTF-8. It does blocking I/O."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BuildFailed(f"{path.name} is larger than 1 MiB. Make it smaller.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text(encoding="utf-8-sig")):
            return text
    raise BuildFailed(f"{path.name} is not UTF-8 text; it may be UTF-16 or ANSI. Save it with the encoding UTF-8.")


class _SourceFolder:
    """The top folder of a source. Names are looked up without regard to case, as they are on Windows and macOS."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.names = sorted(path.name for path in root.iterdir())
        self._by_lower_case = {name.lower(): name for name in self.names}

    def find(self, name: str) -> str:
        """Returns the file's name as the source spells it, or an empty string if there is no such file."""
        found = name if name in self.names else self._by_lower_case.get(name.lower(), "")
        return found if found and self.is_file(found) else ""

    def is_file(self, name: str) -> bool:
        return is_file_within(self.root, name)

    def read_commands_file(self, name: str) -> str:
        """Reads a file that contains shell commands, and rejects no-break spaces.

        Text copied from a web page often has them. They look like spaces, but a shell does not split words at them.
        """
        text = read_text(self.root / self.find(name))
        for number, line in enumerate(text.split("\n"), start=1):
            if "\xa0" in line.partition("#")[0]:
                raise BuildFailed(f"Line {number} of {name} has a no-break space. Type its spaces again.")
        return text


def _from_settings(source: _SourceFolder) -> BuildPlan:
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
    port = int(settings.get("port", 0))
    if port and "output" in settings:
        raise BuildFailed("shiponce.toml has port and output, but only a server has a port. Remove one of them.")
    build = (BuildCommand(settings["build"]),) if "build" in settings else ()
    if "start" in settings:
        installs_itself = re.search(r"\s(install|ci|sync)($|[\s;&|)])", settings.get("build", ""))
        return ProcessPlan(
            build if installs_itself else _install_commands(source) + build, settings["start"], health_path, port
        )
    if "output" in settings:
        return StaticSitePlan(build, (_path_inside_source("output", settings["output"]),))
    dockerfile = _path_inside_source("dockerfile", settings["dockerfile"])
    if not build and not source.is_file(dockerfile):
        raise BuildFailed(f"shiponce.toml names the dockerfile {dockerfile!r}, which is not there. Correct the path.")
    return ContainerPlan(build, dockerfile, health_path, port)


def _read_settings(source: _SourceFolder) -> dict[str, str]:
    try:
        settings = tomllib.loads(source.read_commands_file("shiponce.toml"))
    except (ValueError, RecursionError) as error:
        raise BuildFailed(
            f'shiponce.toml is not valid TOML: {error}. Write each line as key = "value", with straight quotes, and '
            "with / in paths."
        ) from error
    for key, value in settings.items():
        if key not in _KEYS:
            similar = difflib.get_close_matches(key.lower()[:100], _KEYS, n=1)
            advice = f"Did you mean {similar[0]}?" if similar else f"Use only {', '.join(_KEYS)}, with no [section]."
            raise BuildFailed(f"shiponce.toml has the unknown key {key[:100]!r}. {advice}")
        if key == "port":
            settings[key] = _port(value)
            continue
        if not isinstance(value, str) or "\0" in value or len(value.encode()) > 65536:
            raise BuildFailed(f'In shiponce.toml, {key} must be text of at most 64 KiB. Write it as {key} = "…".')
        # TOML reads the \b in "dist\browser" as a backspace. Tabs and newlines are allowed only in commands.
        if re.search(r"[\b\f\r]" if key in ("build", "start") else r"[\b\f\r\t\n]", value.strip()):
            raise BuildFailed(f"In shiponce.toml, {key} has a \\ that TOML takes for an escape. Write paths with /.")
    return {key: value.strip() for key, value in settings.items() if value.strip()}


def _port(value: object) -> str:
    """Takes the number with or without quotes, since every other value in the file has them."""
    if not re.fullmatch(r"[0-9]{1,5}", text := str(value).strip()) or not 1 <= int(text) <= 65535:
        raise BuildFailed("In shiponce.toml, port must be one number from 1 to 65535. Write it as port = 3000.")
    return text


def _path_inside_source(key: str, text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise BuildFailed(f"In shiponce.toml, {key} is {text!r}. Give a path inside the source, with no leading /.")
    return str(path)


def _web_command(source: _SourceFolder) -> str:
    for line in source.read_commands_file("Procfile").splitlines():
        name, _, command = line.partition(":")
        if name.strip().lower() == "web" and command.strip():
            return command.strip()
    raise BuildFailed("Procfile has no web process. Add a line such as `web: node server.js`, listening on $PORT.")


def _package(source: _SourceFolder) -> dict[str, Any]:
    if not (name := source.find("package.json")):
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


def _scripts(source: _SourceFolder) -> set[str]:
    return {name for name, script in _package(source).get("scripts", {}).items() if script}


def _npm_install(source: _SourceFolder) -> tuple[BuildCommand, ...]:
    return (_NPM_INSTALL,) if source.find("package.json") else ()


def _npm_build(source: _SourceFolder) -> tuple[BuildCommand, ...]:
    return (_NPM_BUILD,) if "build" in _scripts(source) else ()


def _install_commands(source: _SourceFolder) -> tuple[BuildCommand, ...]:
    name = source.find("requirements.txt")
    return ((_VENV, BuildCommand(f".venv/bin/pip install -r {name}")) if name else ()) + _npm_install(source)


def _explain_unrecognised_source(source: _SourceFolder) -> str:
    if source.find("package.json"):
        return 'package.json has no "start" or "build" script. Add one, or a shiponce.toml that says what to serve.'
    for name in ("index.html", "index.htm", "index.html.txt"):
        if found := source.find(name):
            return f"The source has {found}, but no index.html. Rename it to exactly that."
    listing = ", ".join(source.names[:10]) + (", …" if len(source.names) > 10 else "") or "nothing"
    return (
        "There is nothing to publish: the source's top folder needs an index.html, package.json, Procfile, Dockerfile "
        f"or shiponce.toml, and has {listing}. Add one, or publish the folder that has it."
    )
