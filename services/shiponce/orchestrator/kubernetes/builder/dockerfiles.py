"""Builds an app's own Dockerfile with buildah, into the OCI layout folder image/."""

import re
import resource
from pathlib import Path

from shiponce.orchestrator.dockerfile import pass_variables, read_dockerfile
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.kubernetes.builder import registries
from shiponce.orchestrator.kubernetes.builder.stage import Stage

LAYOUT = "image"
_HIGHEST_ID = 65535  # A pod's user namespace has no user or group ids beyond this.
# Some versions of buildah lower their own limit on processes to the kernel's pid_max, which is often 32,768.
_LIMITS = {"nofile": (resource.RLIMIT_NOFILE, 1 << 20), "nproc": (resource.RLIMIT_NPROC, 32768)}
# This finds a user or group id of five or more digits, as in `USER 100000`, `--chown=100000` or `useradd -u 100000`.
_ID = re.compile(r"(?i)(?:\buser|chown|[ug]id|\s-[ug])[ =]+(?:-R )?(?:\w+:)?(\d{5,10})\b")


def build(stage: Stage, source: Path, name: str) -> None:
    # This is tried first, so that a cluster which forbids mounts is blamed on the platform and not on the Dockerfile.
    stage.run_or_fail(
        "This cluster does not let a build mount file systems, as a Dockerfile needs.", "unshare", "-m", "true"
    )
    text, storage = read_dockerfile(source, name), stage.folder / "storage"
    buildah = ["buildah", f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=vfs"]
    # Some base images have files whose owner is beyond _HIGHEST_ID. Without this, they could not be unpacked.
    buildah.append("--storage-opt=vfs.ignore_chown_errors=true")
    options, environment = pass_variables(stage.variables, text, stage.say)
    options += ["--isolation=chroot", "--format=docker"]
    # buildah's own defaults may be above the container's limits, which a build has no right to raise.
    for limit, (kind, most) in _LIMITS.items():
        current = resource.getrlimit(kind)[0]
        value = most if current == resource.RLIM_INFINITY else min(current, most)
        options.append(f"--ulimit={limit}={value}:{value}")
    command = [*buildah, "build", *options, f"--file={source / name}", "--tag=app", str(source)]
    if stage.run(command, extra_environment=environment | registries.mirror_environment(stage)):
        raise BuildFailed(
            f"{name} could not be built. Read its output in the log, fix it and publish again.{_advice_on_ids(text)}"
        )
    stage.run_or_fail("The image could not be written.", *buildah, "push", "--quiet", "localhost/app", f"oci:{LAYOUT}")


def _advice_on_ids(dockerfile: str) -> str:
    if too_high := [number for number in _ID.findall(dockerfile) if int(number) > _HIGHEST_ID]:
        return f" It names the id {too_high[0]}, but a build here has no user or group above {_HIGHEST_ID}."
    return ""
