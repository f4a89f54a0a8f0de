"""Builds Dockerfiles. Each app has an image store to itself, which is also its layer cache."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from shiponce.orchestrator import plan
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.local import podman
from shiponce.orchestrator.local.podman import Podman, PodmanError
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.v1.orchestrator_pb2 import BuildRequest

_REPOSITORY = "localhost/shiponce"


class Images:
    """One app's. Only one of `build`, `keep_only` and `delete` may run at a time, and all but `build` block."""

    def __init__(self, app_folder: Path, settings: OrchestratorSettings) -> None:
        self.folder, self._settings = app_folder / "images", settings
        self._podman = _podman_of(self.folder)

    def container(self, artifact: str) -> podman.Container:
        return podman.Container(str(self.folder / "store"), f"{_REPOSITORY}:{artifact}", self._run_options())

    def _run_options(self) -> list[str]:
        limits = podman.confinement(self._settings.container_memory_bytes)
        return [*limits, f"--pids-limit={self._settings.container_processes}", "--security-opt=no-new-privileges"]

    async def build(self, job: Job, source: Path, dockerfile: str) -> None:
        try:
            await in_thread(self._begin)
            await in_thread(self._require_limits)
            await in_thread(self.require_containers)
            text = await in_thread(self._copy_dockerfile, source, dockerfile)
            options, environment = _variables(job, text)
            job.say(f"Building {dockerfile}")
            tag = f"{_REPOSITORY}:{job.artifact}"
            command = self._podman.command(
                *("build", "--layers", "--force-rm", "--format=docker", f"--tag={tag}"),
                *(f"--file={self._podman.scratch}/Dockerfile", f"--signature-policy={self._podman.scratch}/policy"),
                *(*podman.confinement(self._settings.container_build_memory_bytes), *options, "."),
            )
            # podman keeps `RUN --mount=type=cache` under TMPDIR, where other apps must not find it.
            environment |= podman.environment() | {"TMPDIR": str(self.folder / "tmp")}
            if await job.run(command, environment, source):
                raise BuildFailed(
                    f"{dockerfile} could not be built. Read its output in the log, fix it and publish again."
                )
            await in_thread(self._finish, tag, dockerfile)
        except PodmanError as error:
            raise _lacking(str(error)) from error
        finally:
            await in_thread(self._podman.clear)

    def require_containers(self) -> None:
        """Runs this host's shell in a container, so that the host's faults are never blamed on a Dockerfile."""
        trial = Podman(secrets.token_hex(8))
        try:
            trial.reset()
            (trial.scratch / "empty").mkdir()
            system = [path for path in ("/usr", "/bin", "/lib", "/lib64", "/nix") if Path(path).exists()]
            mounts = [f"--volume={path}:{path}:ro" for path in system]
            options = ["--rm", "--log-driver=none", "--security-opt=label=disable", *self._run_options(), *mounts]
            trial.call("run", *options, "--rootfs", f"{trial.scratch}/empty:O", "/bin/sh", "-c", ":")
        except PodmanError as error:
            raise _lacking(f"a trial container failed with {str(error)!r}") from error
        finally:
            trial.clear()

    def _begin(self) -> None:
        if not self._settings.containers:
            raise _lacking("SHIPONCE_CONTAINERS is off")
        if not shutil.which("podman"):
            raise _lacking("podman is not installed")
        if not self._podman.scratch.parent.is_dir():
            raise _lacking("it needs Linux, with /dev/shm")
        if re.search("[,:]", str(self.folder)):
            raise _lacking("the data folder's path has a comma or a colon, which overlay mounts cannot take")
        self._open()
        (self._podman.scratch / "policy").write_text(json.dumps(_policy()))

    def _open(self) -> None:
        self._podman.reset()
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        files.delete(self.folder / "store" / "libpod")  # It has no containers, but would refuse to be moved.

    @contextmanager
    def _opened(self) -> Iterator[None]:
        self._open()
        try:
            yield
        finally:
            self._podman.clear()

    def _require_limits(self) -> None:
        """Without these controllers podman only warns, and runs the container with no limit."""
        host = json.loads(self._podman.call("info", "--format=json"))["host"]
        if missing := sorted({"memory", "pids"} - set(host.get("cgroupControllers") or [])):
            raise _lacking(f"the orchestrator's user has no {' or '.join(missing)} cgroup controller to limit one with")

    def _copy_dockerfile(self, source: Path, name: str) -> str:
        """Under a name of our own: podman passes one that ends in .in through the host's C preprocessor."""
        path = Path(os.path.realpath(source / name))
        if not path.is_relative_to(source.resolve()) or not os.path.isfile(path):  # noqa: PTH113 (never raises)
            raise BuildFailed(f"The source has no file {name!r}. Correct `dockerfile` in shiponce.toml.")
        text = plan.read_text(source / name)
        (self._podman.scratch / "Dockerfile").write_text(text, encoding="utf-8")
        return text

    def _finish(self, tag: str, dockerfile: str) -> None:
        config = json.loads(self._podman.call("image", "inspect", tag))[0]["Config"]
        if not config.get("Cmd") and not config.get("Entrypoint"):
            raise BuildFailed(f"{dockerfile} has no CMD or ENTRYPOINT. Add one that starts a server on $PORT.")
        # Earlier stages, and what failed builds left, stay cached for as long as this artifact is kept.
        for number, image in enumerate(self._podman.call("images", "--quiet", "--filter=dangling=true").split()):
            self._podman.call("tag", image, f"{tag}-{number}")

    def keep_only(self, artifacts: Collection[str]) -> None:
        with self._opened():
            names = self._podman.call("images", "--format={{.Repository}}:{{.Tag}}").split()
            for name in names:
                repository, _, tag = name.partition(":")
                if repository == _REPOSITORY and tag.partition("-")[0] not in artifacts:
                    self._podman.call("rmi", name)

    def delete(self) -> None:
        if shutil.which("podman"):
            with self._opened():  # Without root, only podman may delete its layers.
                self._podman.call("rmi", "--all", "--force", check=False)
        files.delete(self.folder)


def clear_builds(data_dir: Path) -> None:
    """Unmounts what the builds of a killed orchestrator left."""
    for folder in data_dir.resolve().glob("apps/*/images"):
        _podman_of(folder).clear()


def _podman_of(folder: Path) -> Podman:
    return Podman(hashlib.sha256(os.fsencode(folder)).hexdigest()[:16], folder / "store")


def _variables(job: Job, dockerfile: str) -> tuple[list[str], dict[str, str]]:
    """An ARG's value is on podman's command line and in the image's history, so a secret is never one."""
    assert isinstance(job.request, BuildRequest)
    options, environment = [], {}
    arguments = set(re.findall(r"\w+", " ".join(re.findall(r"(?im)^\s*ARG\s(.*)", dockerfile))))
    for variable in job.request.variables:
        name = variable.name
        options.append(f"--secret=id={name},env=SHIPONCE_SECRET_{name}")
        environment[f"SHIPONCE_SECRET_{name}"] = variable.value
        if name in arguments and variable.unmasked:
            options.append(f"--build-arg={name}={variable.value}")
        elif name in arguments:
            job.say(f"ARG {name} is not set, as it is a secret. Use RUN --mount=type=secret,id={name}, or unmask it.")
    return options, environment


def _policy() -> object:
    """The host's signature policy, but `FROM` may name no file or folder of the host's."""
    paths = [Path.home() / ".config/containers/policy.json", Path("/etc/containers/policy.json")]
    if not (path := next(filter(os.path.isfile, paths), None)):
        raise _lacking("podman has no /etc/containers/policy.json")
    policy = json.loads(path.read_bytes())
    local = ("dir", "oci", "oci-archive", "docker-archive", "docker-daemon", "tarball", "sif", "containers-storage")
    policy.setdefault("transports", {}).update({name: {"": [{"type": "reject"}]} for name in local})
    return policy


def _lacking(what: str) -> PlatformFailed:
    return PlatformFailed(
        f"This platform cannot run containers: {what}. The Dockerfile is not at fault. Tell the platform's operator, "
        "or publish the app with a Procfile."
    )
