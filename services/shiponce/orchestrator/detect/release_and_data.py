"""Checks the `release` and `data` of shiponce.toml, and adds them to a plan."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from shiponce.orchestrator.detect import django
from shiponce.orchestrator.detect.plans import BuildPlan, ProcessPlan, StaticSitePlan
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

# Installs and version control own these folders. Keeping one would hide what each later build puts there.
_NOT_THE_APPS = ("node_modules", ".venv", ".git")
_MAX_PATH_BYTES = 200
_EXAMPLE = 'Name a folder inside the app, such as data = "data".'


def add(source: Source, plan: BuildPlan, release: str, data: str) -> BuildPlan:
    """`release` and `data` are as shiponce.toml gives them, and may be empty."""
    if not (release or data):
        return plan
    if isinstance(plan, StaticSitePlan):
        keys = " and ".join(key for key, value in (("release", release), ("data", data)) if value)
        raise BuildFailed(
            f"shiponce.toml has {keys}, which only a server can use, but this is {plan.detected}. Remove {keys}, or "
            'give start = "command that listens on $PORT" in place of any output.'
        )
    if release and plan.release:
        note = f"The release line of {plan.origin} is not run, since shiponce.toml has its own release."
        plan = replace(plan, notes=(*plan.notes, note))
    plan = replace(plan, release=release or plan.release, data=_data_path(source, data) if data else "")
    return django.with_lasting_database(source, plan) if isinstance(plan, ProcessPlan) else plan


def _data_path(source: Source, text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    problem = ""
    if path.is_absolute() or ".." in path.parts or re.match(r"~|[A-Za-z]:", text):
        problem = "is outside the app"
    elif not path.parts:
        problem = "is the whole app"
    elif len(text.encode()) > _MAX_PATH_BYTES:
        problem = f"is longer than {_MAX_PATH_BYTES} bytes"
    elif not text.isprintable() or re.search(r"[:,*?$]", text):
        problem = "has one of : , * ? $ or a character that cannot be printed"
    elif taken := next((part for part in path.parts if part in _NOT_THE_APPS), ""):
        problem = f"would keep files of {taken} from one release to the next"
    if problem:
        raise BuildFailed(f"In shiponce.toml, data is {text[:_MAX_PATH_BYTES]!r}, which {problem}. {_EXAMPLE}")
    require_plain_folder(source.root, str(path))
    return str(path)


def require_plain_folder(root: Path, data: str) -> None:
    """Raises BuildFailed unless `data`, and each folder on the way to it, is a real folder or is missing."""
    for part in [*reversed(Path(data).parents[:-1]), Path(data)]:
        if (root / part).is_symlink():
            raise BuildFailed(f"In shiponce.toml, data is {data!r}, but {part} is a link. Make it a real folder.")
        if (root / part).exists() and not (root / part).is_dir():
            raise BuildFailed(
                f"In shiponce.toml, data is {data!r}, but {part} is a file. Move the file into a folder, such as "
                'data, have the app use it there, and write data = "data".'
            )
