"""What a Dockerfile's build needs, with podman or buildah."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from shiponce.orchestrator import plan
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.links import is_file_within
from shiponce.v1.deployment_pb2 import Variable


def read_dockerfile(source: Path, name: str) -> str:
    if not is_file_within(source, name):
        raise BuildFailed(f"The source has no file {name!r}. Correct `dockerfile` in shiponce.toml.")
    return plan.read_text(source / name)


def pass_variables(
    variables: Iterable[Variable], dockerfile: str, say: Callable[[str], None]
) -> tuple[list[str], dict[str, str]]:
    """The build's options and environment. An ARG's value ends up in the image's history, so a secret is never one."""
    options, environment = [], {}
    arguments = set(re.findall(r"\w+", " ".join(re.findall(r"(?im)^\s*ARG\s(.*)", dockerfile))))
    for variable in variables:
        name = variable.name
        options.append(f"--secret=id={name},env=SHIPONCE_SECRET_{name}")
        environment[f"SHIPONCE_SECRET_{name}"] = variable.value
        if name in arguments and variable.unmasked:
            options.append(f"--build-arg={name}={variable.value}")
        elif name in arguments:
            say(f"ARG {name} is not set, as it is a secret. Use RUN --mount=type=secret,id={name}, or unmask it.")
    return options, environment
