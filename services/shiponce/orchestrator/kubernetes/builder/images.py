"""Turns a built source of any kind into an OCI image, with buildah."""

import json
import shutil
from pathlib import Path

from shiponce.orchestrator import detect
from shiponce.orchestrator.dockerfile import pass_variables, read_dockerfile
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.kubernetes.builder import toolchains
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.orchestrator.sites import unused_rules

_USER = "10001:10001"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def write_image(stage: Stage, plan: detect.BuildPlan) -> None:
    """Writes the app's image to the folder image/."""
    source, storage = stage.folder / "app", stage.folder / "storage"
    buildah = ("buildah", f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=vfs")
    if isinstance(plan, detect.ContainerPlan):
        _from_dockerfile(stage, buildah, source, plan.dockerfile)
    elif isinstance(plan, detect.ProcessPlan):
        # The app is copied to the path at which it was built, because a virtual environment contains absolute paths.
        path = f"PATH={source}/.venv/bin:{source}/node_modules/.bin:{source}/{toolchains.BIN}:{_PATH}"
        _from_runtime_image(
            stage, buildah, source, str(source), ["/bin/sh", "-c", plan.start], path, "NODE_ENV=production"
        )
    else:
        from shiponce.orchestrator.local import site  # This is slow to import, and only a static site needs it.

        served = stage.folder / "served"
        served.mkdir()
        for note in unused_rules.on_kubernetes(source, plan.output):
            stage.say(note)
        for note in site.extract(source, plan.output, served / "site"):
            stage.say(note)
        shutil.copyfile(Path(__file__).with_name("Caddyfile"), served / "Caddyfile")
        _from_runtime_image(stage, buildah, served, "/srv", ["caddy", "run", "--config", "Caddyfile"], f"PATH={_PATH}")


def _from_dockerfile(stage: Stage, buildah: tuple[str, ...], source: Path, name: str) -> None:
    stage.run_or_fail(
        "This cluster does not let a build mount file systems, as a Dockerfile needs.", "unshare", "-m", "true"
    )
    options, environment = pass_variables(stage.variables, read_dockerfile(source, name), stage.say)
    command = [*buildah, "build", "--isolation=chroot", "--format=docker", f"--file={source / name}", "--tag=app"]
    if stage.run([*command, *options, source], extra_environment=environment):
        raise BuildFailed(f"{name} could not be built. Read its output in the log, fix it and publish again.")
    stage.run_or_fail("The image could not be written.", *buildah, "push", "--quiet", "localhost/app", "oci:image")


def _from_runtime_image(
    stage: Stage, buildah: tuple[str, ...], folder: Path, at: str, start: list[str], *env: str
) -> None:
    """Makes an image from the runtime image, with `folder` copied to the path `at`, and `start` as its command."""
    config = [f"--workingdir={at}", f"--user={_USER}", f"--cmd={json.dumps(start)}"]
    config += [f"--env={variable}" for variable in ("HOME=/tmp", *env)]
    for step in (
        ("from", "--quiet", "--name=app", "oci:runtime"),
        ("copy", "--quiet", f"--chown={_USER}", "app", folder, at),
        ("config", *config, "app"),
        ("commit", "--quiet", "--disable-compression=false", "app", "oci:image"),
    ):
        stage.run_or_fail("The image could not be put together.", *buildah, *step)
