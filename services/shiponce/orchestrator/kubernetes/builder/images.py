"""Turns a built source of any kind into an OCI image, with buildah."""

import json
import shutil
from pathlib import Path

from shiponce.orchestrator import plan
from shiponce.orchestrator.dockerfile import pass_variables, read_dockerfile
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.kubernetes.builder.stage import Stage

_USER = "10001:10001"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def make(stage: Stage, found: plan.Plan) -> None:
    source, storage = stage.folder / "app", stage.folder / "storage"
    buildah = ("buildah", f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=vfs")
    if isinstance(found, plan.Container):
        _from_dockerfile(stage, buildah, source, found.dockerfile)
    elif isinstance(found, plan.Process):
        # At the path where it was built, which a virtual environment records.
        path = f"PATH={source}/.venv/bin:{source}/node_modules/.bin:{_PATH}"
        _on_runtime(stage, buildah, source, str(source), ["/bin/sh", "-c", found.start], path, "NODE_ENV=production")
    else:
        from shiponce.orchestrator.local import site  # Slow to import.

        served = stage.folder / "served"
        served.mkdir()
        for note in site.extract(source, found.outputs, served / "site"):
            stage.say(note)
        shutil.copyfile(Path(__file__).with_name("Caddyfile"), served / "Caddyfile")
        _on_runtime(stage, buildah, served, "/srv", ["caddy", "run", "--config", "Caddyfile"], f"PATH={_PATH}")


def _from_dockerfile(stage: Stage, buildah: tuple[str, ...], source: Path, name: str) -> None:
    stage.must("This cluster does not let a build mount file systems, as a Dockerfile needs.", "unshare", "-m", "true")
    options, environment = pass_variables(stage.variables, read_dockerfile(source, name), stage.say)
    command = [*buildah, "build", "--isolation=chroot", "--format=docker", f"--file={source / name}", "--tag=app"]
    if stage.run([*command, *options, source], extra=environment):
        raise BuildFailed(f"{name} could not be built. Read its output in the log, fix it and publish again.")
    stage.must("The image could not be written.", *buildah, "push", "--quiet", "localhost/app", "oci:image")


def _on_runtime(stage: Stage, buildah: tuple[str, ...], folder: Path, at: str, start: list[str], *env: str) -> None:
    config = [f"--workingdir={at}", f"--user={_USER}", f"--cmd={json.dumps(start)}"]
    config += [f"--env={variable}" for variable in ("HOME=/tmp", *env)]
    for step in (
        ("from", "--quiet", "--name=app", "oci:runtime"),
        ("copy", "--quiet", f"--chown={_USER}", "app", folder, at),
        ("config", *config, "app"),
        ("commit", "--quiet", "--disable-compression=false", "app", "oci:image"),
    ):
        stage.must("The image could not be put together.", *buildah, *step)
