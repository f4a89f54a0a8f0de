"""Decides which Python an app needs, and how its dependencies are installed into the virtual environment `.venv`."""

import posixpath
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace

from shiponce.orchestrator.detect.plans import InstallCommand, Setup, Toolchain
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.detect.toml_files import Table, list_at, read_toml, table_at, text_at
from shiponce.orchestrator.failures import BuildFailed

_MAX_REQUIREMENTS_FILES = 20
_LOCK_FILES = ("uv.lock", "poetry.lock", "Pipfile.lock", "pdm.lock", "pylock.toml")
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\S+)", re.M)
# A requirement that is a file or folder, such as `-e .` or `vendor/a.whl`, or a folder in which pip looks for some.
_LOCAL_REQUIREMENT = re.compile(
    r"^[ \t]*+(-[ef]|--editable|[./]|[\w.-]+/|[\w.+-]+\.(zip|tgz|tar)\b|[^#\n]*(file:|\.whl|\.gz|--find-links| -f))",
    re.M,
)
# The same in a pyproject.toml or Pipfile, or dependencies that the project computes from its other files.
_LOCAL_DEPENDENCY = re.compile(
    r"\b(path|workspace|file|find-links)[ \t]*=|file:|\bdynamic[ \t]*=[^\n]{0,200}dependencies"
)
_INSTALL_ADVICE = (
    "Read its output in the log, fix it and publish again. If a package needs another version of Python, add a file "
    ".python-version that holds that version, such as 3.13."
)
# An uploaded .venv is deleted first, because it contains absolute paths from its author's machine.
_VENV = InstallCommand(
    "rm -rf .venv && python3 -I -m venv .venv",
    missing_if_fails="Python's venv (on Debian, python3-venv)",
    creates=(".venv",),
    prepares_only=True,
)


@dataclass(frozen=True)
class Manifest:
    """The file that lists an app's dependencies, and how to install them."""

    file: str
    command: str
    packages: frozenset[str]  # The names of the direct dependencies, in lower case and with hyphens.
    # The files that decide what is installed. This is empty if any file may, as with a dependency in a local folder.
    inputs: tuple[str, ...]
    tool: str = ""  # The toolchain that the command needs, apart from Python.
    installs_project: bool = False  # Whether the command also installs the app's own package.


def setup(source: Source) -> Setup | None:
    """Returns None if the source's root neither lists Python dependencies nor has a .py file."""
    manifest = find_manifest(source)
    if not manifest:
        has_scripts = any(name.endswith(".py") for name in source.names)
        return Setup(toolchains=(python_toolchain(source),)) if has_scripts else None
    install = InstallCommand(
        manifest.command,
        advice=_INSTALL_ADVICE,
        inputs=manifest.inputs,
        creates=(".venv", *([f"{manifest.tool}.lock"] if manifest.tool else [])),
        if_skipped=manifest.command if manifest.installs_project else "",
    )
    used = {"uv": "uv.lock", "poetry": "poetry.lock"}.get(manifest.tool, f"{manifest.file}.lock")
    unused = [name for name in _LOCK_FILES if name != used and source.find(name)]
    return Setup(
        toolchains=(python_toolchain(source), *([Toolchain(manifest.tool)] if manifest.tool else [])),
        install=(replace(_VENV, inputs=manifest.inputs), install),
        notes=tuple(f"{name} is not used. The dependencies come from {manifest.file}." for name in unused),
    )


def add_packages(source: Source, *requirements: str) -> tuple[InstallCommand, ...]:
    """Returns the commands that install those of these packages that the app does not list itself."""
    manifest = find_manifest(source)
    missing = [each for each in requirements if not manifest or manifest.packages.isdisjoint(_names([each]))]
    if not missing:
        return ()
    inputs = manifest.inputs if manifest else ("requirements.txt",)
    install = InstallCommand(f".venv/bin/pip install {shlex.join(missing)}", inputs=inputs, creates=(".venv",))
    return (install,) if manifest else (replace(_VENV, inputs=inputs), install)


def note_if_unlisted(source: Source) -> tuple[str, ...]:
    if find_manifest(source):
        return ()
    return ("The source lists no dependencies, so only the packages above are installed. Add a requirements.txt.",)


def find_manifest(source: Source) -> Manifest | None:
    """Returns the first way of listing dependencies that the source uses, or None if it lists none."""
    if name := source.find("requirements.txt"):
        return requirements_file(source, name)
    project = read_toml(source, "pyproject.toml")
    packages = _names([*list_at(project, "project.dependencies"), *table_at(project, "tool.poetry.dependencies")])
    if project and source.is_file("uv.lock"):
        return _uv(source, project, packages)
    if project and (source.is_file("poetry.lock") or table_at(project, "tool.poetry")):
        return _poetry(source, project, packages)
    if source.is_file("Pipfile"):
        return _pipenv(source)
    # A pyproject.toml with no [project] table has only the settings of tools such as linters.
    return _uv(source, project, packages) if "project" in project else None


def requirements_file(source: Source, name: str) -> Manifest:
    """Reads a file in pip's format, with those that it includes by -r or -c."""
    files, text = [name], ""
    for file in files:  # The list grows as the files include others.
        file_text = _requirements_text(source, file)
        text += file_text + "\n"
        folder = posixpath.dirname(file)
        included = (posixpath.normpath(posixpath.join(folder, path)) for path in _INCLUDE.findall(file_text))
        files += [path for path in dict.fromkeys(included) if path not in files][: _MAX_REQUIREMENTS_FILES - len(files)]
    found_every_file = len(files) < _MAX_REQUIREMENTS_FILES and all(map(source.is_file, files))
    inputs = tuple(files) if found_every_file and not _LOCAL_REQUIREMENT.search(text) else ()
    return Manifest(name, f".venv/bin/pip install -r {shlex.quote(name)}", _names(text.split("\n")), inputs)


def python_toolchain(source: Source) -> Toolchain:
    """Returns Python at the version in the first file that names one."""
    for file in (".python-version", "runtime.txt"):
        lines = (line.partition("#")[0].strip() for line in source.peek(file, 1024).split("\n"))
        # uv also writes cpython-3.12.1-linux-x86_64-gnu or cpython@3.12, and Heroku's runtime.txt has python-3.12.1.
        if (text := next(filter(None, lines), "")) and (file != "runtime.txt" or text.startswith("python")):
            found = re.match(r"c?python[-@]?([0-9.]+)", text)
            return Toolchain("python", found[1] if found else text, file)
    for file, key in (
        ("pyproject.toml", "project.requires-python"),
        ("pyproject.toml", "tool.poetry.dependencies.python"),
        ("Pipfile", "requires.python_version"),
    ):
        try:
            if text := text_at(read_toml(source, file), key):
                return Toolchain("python", text, file)
        except BuildFailed:
            continue  # If the dependencies come from this file, `find_manifest` reports its error.
    # `pip freeze` records no version of Python, and Django 6 cannot be installed on those that many hosts have.
    has_django_6 = re.search(
        r"(?im)^django *[=~>]= *[6-9]\b", _requirements_text(source, source.find("requirements.txt"))
    )
    return Toolchain("python", ">=3.12" if has_django_6 else "")


def _uv(source: Source, project: Table, packages: frozenset[str]) -> Manifest:
    # --inexact keeps pip and the server that we add. --python keeps uv from downloading a Python of its own.
    command = "uv sync --no-dev --inexact --python .venv/bin/python"
    inputs = _inputs(source, "pyproject.toml", "uv.lock", "uv.toml")
    return Manifest("pyproject.toml", command, packages, inputs, "uv", installs_project="build-system" in project)


def _poetry(source: Source, project: Table, packages: frozenset[str]) -> Manifest:
    # Poetry fails to install an app that is not laid out as a package, and only its scripts need it to be installed.
    has_scripts = bool(table_at(project, "project.scripts") or table_at(project, "tool.poetry.scripts"))
    command = "poetry install --only main --no-interaction --compile" + ("" if has_scripts else " --no-root")
    inputs = _inputs(source, "pyproject.toml", "poetry.lock", "poetry.toml")
    return Manifest("pyproject.toml", command, packages, inputs, "poetry", installs_project=has_scripts)


def _pipenv(source: Source) -> Manifest:
    # Pipenv is installed beside the app, so that pip picks a version that runs on the app's Python.
    verb = "sync" if source.is_file("Pipfile.lock") else "install --skip-lock"
    command = f".venv/bin/pip install --quiet pipenv && VIRTUAL_ENV=$PWD/.venv PIPENV_VERBOSITY=-1 pipenv {verb}"
    packages = _names(table_at(read_toml(source, "Pipfile"), "packages"))
    return Manifest("Pipfile", command, packages, _inputs(source, "Pipfile", "Pipfile.lock"))


def _inputs(source: Source, manifest: str, *others: str) -> tuple[str, ...]:
    """Returns the value of `Manifest.inputs`."""
    return () if _LOCAL_DEPENDENCY.search(source.read(manifest)) else (manifest, *others)


def _requirements_text(source: Source, path: str) -> str:
    """PowerShell writes `pip freeze > requirements.txt` as UTF-16, which pip reads."""
    return source.peek(path, 1 << 20).replace("\0", "").lstrip("\ufffd")


def _names(requirements: Iterable[object]) -> frozenset[str]:
    """Returns the packages' names in their normal form: Flask_Login>=0.6 gives flask-login."""
    found = (re.match(r"\s*([A-Za-z0-9][\w.-]*)", each) for each in requirements if isinstance(each, str))
    return frozenset(re.sub(r"[_.]", "-", each[1].lower()) for each in found if each)
