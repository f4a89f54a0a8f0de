"""Reads a Procfile, of which only the `web` and `release` lines are run."""

import re

from shiponce.orchestrator.detect.plans import ProcessPlan
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

_MAX_NOTES = 20


def server(source: Source) -> ProcessPlan | None:
    """Returns the plan, with a note on each line that is not run, or None if there is no Procfile."""
    if not (file := source.find("Procfile")):
        return None
    start, release, unused = "", "", []
    for number, line in enumerate(source.read_commands_file(file).split("\n"), start=1):
        name, _, command = (part.strip() for part in line.partition(":"))
        if name.lower() == "web" and command and not start:
            start = command
        elif name.lower() == "release" and command and not release:
            release = command
        elif name and not name.startswith("#"):
            label = f" ({name})" if re.fullmatch(r"[\w-]{1,60}", name) else ""
            unused.append(f"Line {number} of {file}{label} is not run. Only the first web and release lines are.")
    if not start:
        raise BuildFailed("Procfile has no web process. Add a line such as `web: node server.js`, listening on $PORT.")
    if len(unused) > _MAX_NOTES:
        unused[_MAX_NOTES:] = [f"The later lines of {file} are not run either."]
    return ProcessPlan(detected="a server", origin=file, start=start, release=release, notes=tuple(unused))
