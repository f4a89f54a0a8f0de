"""The parts of a Dockerfile build that are the same for podman and buildah."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from shiponce.orchestrator.detect.source import read_text
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.symlinks import is_file_within
from shiponce.v1.deployment_pb2 import Variable


def read_dockerfile(source: Path, name: str) -> str:
    if not is_file_within(source, name):
        raise BuildFailed(f"The source has no file {name!r}. Correct `dockerfile` in shiponce.toml.")
    return read_text(source / name)


def pass_variables(
    variables: Iterable[Variable], dockerfile: str, say: Callable[[str], None]
) -> tuple[list[str], dict[str, str]]:
    """Returns the command-line options and the environment that make an app's variables available to its build.

    Every variable is passed as a build secret. Only an unmasked one is also passed as an ARG, because the value of an
    ARG is stored in the image's history. `say` adds a line to the deployment's log.
    """
    options, environment = [], {}
    arg_instructions = re.findall(r"(?im)^\s*ARG\s(.*)", dockerfile)
    arguments = set(re.findall(r"\w+", " ".join(arg_instructions)))
    for variable in variables:
        name = variable.name
        options.append(f"--secret=id={name},env=SHIPONCE_SECRET_{name}")
        environment[f"SHIPONCE_SECRET_{name}"] = variable.value
        if name in arguments and variable.unmasked:
            options.append(f"--build-arg={name}={variable.value}")
        elif name in arguments:
            say(f"ARG {name} is not set, as it is a secret. Use RUN --mount=type=secret,id={name}, or unmask it.")
    return options, environment
