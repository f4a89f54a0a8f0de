"""Reads shiponce.toml, in which an app says for itself how it is built and served, and writes a plan as one."""

import difflib
import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from shiponce.orchestrator.detect.plans import (
    BuildCommand,
    BuildPlan,
    ContainerPlan,
    InstallCommand,
    ProcessPlan,
    Setup,
    StaticSitePlan,
)
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

_KEYS = ("install", "build", "output", "start", "dockerfile", "health_path", "port", "missing_page", "release", "data")
_COMMAND_KEYS = ("install", "build", "start", "release")
# A build command that matches this, such as `npm ci && npm run build`, is taken to install its own dependencies.
_INSTALLS = re.compile(r"\s(install|ci|sync)($|[\s;&|)])")


def only_adds_to_detection(settings: dict[str, str]) -> bool:
    """Whether the file leaves how the app is built and started to be detected."""
    return settings.keys() <= {"health_path", "port", "missing_page", "release", "data"}


def add_to_detected(detected: BuildPlan, settings: dict[str, str]) -> BuildPlan:
    """Returns the detected plan with the file's settings, apart from its `release` and `data`."""
    many_pages = _many_pages(settings)
    if isinstance(detected, StaticSitePlan):
        # These keys show that the author means a server, so serving the files could expose its code.
        if keys := " and ".join(key for key in ("health_path", "port") if key in settings):
            raise BuildFailed(
                f"shiponce.toml has {keys}, which only a server can use, but this is {detected.detected}. Remove "
                f'{keys}, or add start = "command that listens on $PORT".'
            )
        return replace(detected, many_pages=many_pages) if "missing_page" in settings else detected
    unused = "missing_page in shiponce.toml is not used. It applies only to a static site."
    return replace(
        detected,
        health_path=_health_path(settings) or detected.health_path,
        port=int(settings.get("port", detected.port)),
        notes=(*detected.notes, unused) if "missing_page" in settings else detected.notes,
    )


def plan(source: Source, settings: dict[str, str], setup_of_source: Callable[[], Setup]) -> BuildPlan:
    """Returns the plan that the file describes, apart from its `release` and `data`.

    `setup_of_source` is called only if a command will run. So a faulty package.json cannot fail a site that is served
    as it is.
    """
    bare = _bare_plan(source, settings)
    if not settings.keys() & {"install", "build", "start"}:
        return bare
    setup = setup_of_source()
    install = setup.install
    if "install" in settings:
        install = (InstallCommand(settings["install"]),) if settings["install"] else ()
    elif isinstance(bare, ContainerPlan):
        install = ()
    elif _INSTALLS.search(settings.get("build", "")):
        install = tuple(command for command in install if command.prepares_only)
    build = (BuildCommand(settings["build"]),) if "build" in settings else ()
    return replace(
        bare,
        toolchains=setup.toolchains,
        install=install,
        build=build,
        environment=setup.environment,
        notes=bare.notes + setup.notes,
    )


def text_of(plan: BuildPlan, setup: Setup) -> str:
    """Returns a shiponce.toml that gives this plan, for a source whose ecosystems ask for `setup`."""
    settings = {}
    build = _joined(plan.build)
    # `install` is written only if detection would give other commands. A detected install still follows the app's
    # lock file when that changes, and can be cached.
    if plan.install != setup.install or _INSTALLS.search(build):
        settings["install"] = _joined(plan.install)
    if isinstance(plan, StaticSitePlan):
        serving = {"output": plan.output, "missing_page": "404" if plan.many_pages else ""}
    elif isinstance(plan, ProcessPlan):
        serving = {"start": plan.start, "health_path": plan.health_path}
    else:
        serving = {"dockerfile": plan.dockerfile, "health_path": plan.health_path}
    serving |= {"release": plan.release, "data": plan.data}
    settings |= {key: value for key, value in {"build": build, **serving}.items() if value}
    return "".join(f"{line(key, value)}\n" for key, value in settings.items())


def line(key: str, value: str) -> str:
    """Returns a line of shiponce.toml. TOML's strings have JSON's escapes, and must also escape DEL."""
    return f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _joined(commands: tuple[BuildCommand, ...]) -> str:
    """Joins commands with &&. Parentheses keep one command's `cd`, `;` or `||` from affecting the others."""
    texts = [command.text for command in commands]
    return " && ".join(f"({text})" if len(texts) > 1 and re.search(r"[;|]|\bcd ", text) else text for text in texts)


def _bare_plan(source: Source, settings: dict[str, str]) -> BuildPlan:
    """Returns the plan without its toolchains and its install and build commands."""
    origin = source.find("shiponce.toml")
    kinds = [key for key in ("output", "start", "dockerfile") if key in settings]
    if len(kinds) > 1 or not (kinds or "build" in settings):
        raise BuildFailed(
            f"shiponce.toml has {' and '.join(kinds) or 'nothing to publish'}. Give it exactly one of "
            'output = "folder to serve", start = "command that listens on $PORT" or dockerfile = "Dockerfile".'
        )
    health_path, many_pages = _health_path(settings), _many_pages(settings)
    is_server = kinds in (["start"], ["dockerfile"])
    if (port := int(settings.get("port", 0))) and not is_server:
        raise BuildFailed(
            f"shiponce.toml has port and {'output' if kinds else 'no start'}, but only a server has a port. Remove "
            f"{'one of them' if kinds else 'port, or add start'}."
        )
    other_key, other_kind = ("missing_page", "a static site") if is_server else ("health_path", "a server")
    notes = (f"{other_key} in {origin} is not used. It applies only to {other_kind}.",) if other_key in settings else ()
    if "start" in settings:
        return ProcessPlan(
            detected="a server", origin=origin, notes=notes, start=settings["start"], health_path=health_path, port=port
        )
    if "dockerfile" in settings:
        file = _path_inside_source("dockerfile", settings["dockerfile"])
        if "build" not in settings and not source.is_file(file):
            raise BuildFailed(f"shiponce.toml names the dockerfile {file!r}, which is not there. Correct the path.")
        return ContainerPlan(
            detected="a container", origin=origin, notes=notes, dockerfile=file, health_path=health_path, port=port
        )
    output = _path_inside_source("output", settings["output"]) if kinds else ""
    return StaticSitePlan(detected="a static site", origin=origin, notes=notes, output=output, many_pages=many_pages)


def read_settings(source: Source) -> dict[str, str]:
    """Returns the file's values as text. A blank one counts as missing, except that `install = ""` installs nothing."""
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
        if re.search(r"[\b\f\r]" if key in _COMMAND_KEYS else r"[\b\f\r\t\n]", value.strip()):
            raise BuildFailed(f"In shiponce.toml, {key} has a \\ that TOML takes for an escape. Write paths with /.")
    return {key: value.strip() for key, value in settings.items() if value.strip() or key == "install"}


def _health_path(settings: dict[str, str]) -> str:
    health_path = settings.get("health_path", "")
    if health_path and not re.fullmatch(r"/[!-~]{0,1000}", health_path):
        raise BuildFailed('In shiponce.toml, health_path must be a URL\'s path with no spaces, such as "/health".')
    return health_path


def _many_pages(settings: dict[str, str]) -> bool:
    missing_page = settings.get("missing_page", "home")
    if missing_page not in ("home", "404"):
        raise BuildFailed('In shiponce.toml, missing_page must be "home" or "404". Correct it.')
    return missing_page == "404"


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
