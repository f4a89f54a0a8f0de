"""Pushes images to the registry and reads from it, with crane.

Only `fetch` and `push` are given logins, so the app's code never has one.

Everything that is pushed gets a random push id, and so a digest that nothing else has. A registry deletes by digest,
with every tag of that digest. Without the id, deleting an old image could delete an equal one that a later build, or
another app, has just pushed. Equal layers are still stored once.
"""

import hashlib
import json
import os
import platform
import re
import secrets
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.kubernetes import registry_logins
from shiponce.orchestrator.kubernetes.builder.inputs import (
    MIRRORS_VARIABLE,
    PULL_LOGIN_VARIABLE,
    PUSH_ID_ANNOTATION,
    PUSH_LOGIN_VARIABLE,
)
from shiponce.orchestrator.kubernetes.builder.stage import Stage

_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_MAX_MANIFEST_BYTES = 4 << 20
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_ADVICE_FOR_APP = "Make it write only in its own folder."
_ASK_OPERATOR = "Publish again. If it happens again, ask the platform's operator to check"
_PUSH_FAILED = (
    f"The image could not be pushed to the registry. {_ASK_OPERATOR} builds.pushSecret, and to set "
    "builds.singleRepository if the registry does not create repositories by itself."
)
_PULL_FAILED = (
    f"The platform's runtime image could not be pulled from the registry. {_ASK_OPERATOR} images.runtime, and that "
    "images.pullSecret has a login for it."
)

# Logins are keyed by full repository name, because the pull and push logins may differ for the same host. crane
# matches a key only against the full name or the host, and not against a prefix of the path.
Logins = Mapping[str, Mapping[str, str]]


def crane(
    stage: Stage,
    problem: str,
    *arguments: str | Path,
    output: Path | None = None,
    quiet: bool = False,
    logins: Logins | None = None,
) -> str:
    """Runs crane with the push login for the app's repository, and any further `logins`.

    It returns what crane prints, unless that goes to the file `output`. If crane fails, its messages are logged unless
    `quiet` is set, and PlatformFailed is raised with the text `problem`.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        auths = {**(logins or {}), **_login(PUSH_LOGIN_VARIABLE, stage.spec.image)}
        (folder / "config.json").write_text(json.dumps({"auths": auths}))
        environment = {"DOCKER_CONFIG": name, "OUT": str(output or folder / "out"), "ERRORS": str(folder / "errors")}
        command = ["crane", f"--insecure={stage.spec.insecure_registry}", *arguments]
        if stage.run(["/bin/sh", "-c", 'exec "$@" >"$OUT" 2>"$ERRORS"', "sh", *command], None, environment):
            for line in () if quiet else (folder / "errors").read_text(errors="replace").splitlines()[-5:]:
                stage.say(line)
            raise PlatformFailed(problem)
        return "" if output else (folder / "out").read_text().strip()


def find_runtime_image(stage: Stage) -> tuple[str, Logins]:
    """Returns the runtime image's name with its digest for this node's architecture, and the login that reads it.

    The pull login is tried first. An installation may let only its push login read the image, so that is tried next.
    """
    image, machine = stage.spec.runtime_image, platform.machine()
    arguments = ("digest", f"--platform=linux/{_ARCHITECTURES.get(machine, machine)}", image)
    pull_login, push_login = (_login(variable, image) for variable in (PULL_LOGIN_VARIABLE, PUSH_LOGIN_VARIABLE))
    if pull_login and pull_login != push_login:
        try:
            return f"{_repository(image)}@{crane(stage, _PULL_FAILED, *arguments, logins=pull_login)}", pull_login
        except PlatformFailed:
            if not push_login:
                raise
            stage.say("Trying again with the login that pushes images")
    return f"{_repository(image)}@{crane(stage, _PULL_FAILED, *arguments, logins=push_login)}", push_login


def push_on_runtime_image(stage: Stage, layers: Sequence[Path], name: str, *options: str) -> str:
    """Pushes the runtime image with `layers` added, and returns `name` with the new image's digest.

    `options` are those of `crane mutate`, such as --workdir.
    """
    require_plain_files(*layers)
    runtime, logins = find_runtime_image(stage)
    changes = [*(f"--append={layer}" for layer in layers), f"--annotation={PUSH_ID_ANNOTATION}={_new_push_id()}"]
    pushed = crane(stage, _PUSH_FAILED, "mutate", runtime, *changes, *options, f"--tag={name}", logins=logins)
    return f"{name}@{pushed.rpartition('@')[2]}"


def push_layout(stage: Stage, layout: Path, name: str) -> str:
    """Pushes the one image in an OCI layout folder, and returns `name` with the image's digest."""
    require_plain_files(layout)
    try:
        _add_push_id(layout)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise BuildFailed(f"The build damaged its image's manifest. {_ADVICE_FOR_APP}") from error
    return f"{name}@{crane(stage, _PUSH_FAILED, 'push', layout, name).rpartition('@')[2]}"


def push_archive(stage: Stage, archive: Path, name: str) -> None:
    """Pushes a tar file, such as a build cache, as the first layer of an image. The second layer is the push id."""
    require_plain_files(archive)
    with tempfile.NamedTemporaryFile() as push_id:
        with tarfile.open(push_id.name, "w") as tar:
            tar.addfile(tarfile.TarInfo(_new_push_id()))
        layers = (f"--new_layer={archive}", f"--new_layer={push_id.name}")
        crane(stage, _PUSH_FAILED, "append", "--oci-empty-base", *layers, f"--new_tag={name}")


def pull_archive_if_present(stage: Stage, name: str, archive: Path) -> None:
    """Downloads what `push_archive` pushed. If it cannot, the file `archive` does not exist afterwards."""
    try:
        # A build that had nothing to keep pushed nothing, so a failure here is usual and is not logged.
        layer = json.loads(crane(stage, "", "manifest", name, quiet=True))["layers"][0]["digest"]
        crane(stage, "", "blob", f"{_repository(name)}@{layer}", output=archive)
    except (PlatformFailed, ValueError, LookupError):
        archive.unlink(missing_ok=True)


def mirror_environment(stage: Stage) -> dict[str, str]:
    """Writes a registries.conf with the operator's mirrors, and returns the variable that makes buildah read it."""
    lines = ['unqualified-search-registries = ["docker.io"]']
    for registry, mirror in json.loads(os.environ.get(MIRRORS_VARIABLE, "{}")).items():
        lines += ["[[registry]]", f"location = {json.dumps(registry)}"]
        lines += ["[[registry.mirror]]", f"location = {json.dumps(mirror)}"]
        lines += [f"insecure = {json.dumps(stage.spec.insecure_registry)}"]
    file = stage.folder / "registries.conf"
    file.write_text("\n".join(lines) + "\n")
    return {"CONTAINERS_REGISTRIES_CONF": str(file)}


def _login(variable: str, image: str) -> Logins:
    """Returns the login for an image's repository from the file that `variable` names, if it has one."""
    file, repository = Path(os.environ.get(variable, "")), _repository(image)
    try:
        entry = registry_logins.login_for(file.read_bytes(), repository) if file.is_file() else {}
    except ValueError as error:
        raise PlatformFailed(f"{error} Tell the platform's operator.") from error
    return {"/".join(registry_logins.split_repository(repository)): entry} if entry else {}


def _repository(image: str) -> str:
    """Returns an image's name without its tag and its digest."""
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", image)


def _new_push_id() -> str:
    return secrets.token_hex(16)


def require_plain_files(*paths: Path) -> None:
    """Raises BuildFailed if any of these paths is, or contains, anything but regular files and folders.

    The app's code could have written them. A link to a mounted login would make `push` copy that login into the image,
    and reading a named pipe would block for ever.
    """
    for each in (each for path in paths for each in (path, *path.rglob("*"))):
        if each.is_symlink() or (each.exists() and not (each.is_file() or each.is_dir())):
            raise BuildFailed(f"The build replaced a part of its image with a link or special file. {_ADVICE_FOR_APP}")


def _add_push_id(layout: Path) -> None:
    blobs, index = layout / "blobs" / "sha256", read_object(layout / "index.json")
    (entry,) = index["manifests"]
    if entry["mediaType"] != _MANIFEST_TYPE or not re.fullmatch("sha256:[0-9a-f]{64}", entry["digest"]):
        raise ValueError("The index names no image manifest.")
    manifest = read_object(blobs / entry["digest"].removeprefix("sha256:"))
    manifest["annotations"] = {**(manifest.get("annotations") or {}), PUSH_ID_ANNOTATION: _new_push_id()}
    data = json.dumps(manifest).encode()
    digest = hashlib.sha256(data).hexdigest()
    (blobs / digest).write_bytes(data)
    entry = {"mediaType": _MANIFEST_TYPE, "digest": f"sha256:{digest}", "size": len(data)}
    (layout / "index.json").write_text(json.dumps({**index, "manifests": [entry]}))


def read_object(file: Path) -> dict[str, Any]:
    if not file.is_file() or file.stat().st_size > _MAX_MANIFEST_BYTES:
        raise ValueError(f"{file.name} is not a small, regular file.")
    return dict(json.loads(file.read_bytes()))
