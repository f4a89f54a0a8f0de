"""Names the files with which an app tells other platforms how to run it, since they have no effect here."""

import re

from shiponce.orchestrator.detect.plans import BuildPlan, ContainerPlan
from shiponce.orchestrator.detect.source import Source

_NEVER_READ = (
    *("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml", "heroku.yml", "fly.toml"),
    *("render.yaml", "railway.json", "railway.toml", "railpack.json", "nixpacks.toml", "Aptfile", ".htaccess"),
)


def notes(source: Source, plan: BuildPlan) -> tuple[str, ...]:
    found = [f"{file} is not used. shiponce does not read it." for name in _NEVER_READ if (file := source.find(name))]
    for name in ("Procfile",) if isinstance(plan, ContainerPlan) else ("Dockerfile", "Procfile"):
        if (file := source.find(name)) and file != plan.origin:
            found.append(f"{file} is not used, since {plan.origin} says how to publish this app.")
            if name == "Procfile" and not plan.release and re.search(r"(?im)^\s*release\s*:", source.peek(file)):
                found.append(f'The release line of {file} is not run. To run it, put release = "…" in shiponce.toml.')
    return tuple(found)
