"""Builds Dockerfiles with podman. Each app has its own image store, which is also its layer cache."""

import hashlib
import json
import os
import posixpath
import re
import secrets
import time
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

from shiponce import programs
from shiponce.orchestrator.detect import ContainerPlan
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.dockerfile import pass_variables, read_dockerfile
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.limits.builds import run_limited
from shiponce.orchestrator.limits.disk import size_of
from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.limits.spec import Limits, size_text
from shiponce.orchestrator.local import podman
from shiponce.orchestrator.local.instances import ServerRecipe
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.podman import Podman, PodmanError
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError
from shiponce.v1.orchestrator_pb2 import BuildRequest

_REPOSITORY = "localhost/shiponce"
_CACHE_START = "cache-start"  # This file holds the Unix time of the last build without the cache.


class Images:
    """One app's container images. Its previews' are in a second store, so that their builds cannot read the first.

    Only one of `build`, `keep_only` and `delete` may run at a time. Every method except `build` blocks.
    """

    def __init__(self, app_folder: Path, settings: OrchestratorSettings, of_previews: bool = False) -> None:
        self.folder, self._settings = app_folder / ("images-of-previews" if of_previews else "images"), settings
        self._podman = _podman_of(self.folder)

    def container(self, artifact: str) -> podman.Container:
        if not (program := podman.program()):
            raise _cannot_run_containers("podman is not installed")
        return podman.Container(
            str(self.folder / "store"), f"{_REPOSITORY}:{artifact}", self._run_options(), str(program)
        )

    def _run_options(self) -> list[str]:
        limits = podman.limit_options(self._settings.container_memory_bytes)
        return [*limits, f"--pids-limit={self._settings.container_processes}", "--security-opt=no-new-privileges"]

    async def build(self, job: Job, source: Path, plan: ContainerPlan, networks: Networks) -> ServerRecipe:
        """A preview's build uses no cache, so that one preview cannot change what another, once promoted, contains."""
        dockerfile = plan.dockerfile
        try:
            await in_thread(self._require_suitable_host)
            if not await in_thread(podman.program):
                job.say("Fetching podman from conda-forge. This happens once.")
                await in_thread(fetch_podman)
            await in_thread(self._prepare_build, job.no_cache or job.is_preview)
            info = json.loads(await in_thread(self._podman.call, "info", "--format=json"))
            _require_limits(info["host"])
            if re.search(r"[*?\[]", str(source)) and int(info["version"]["Version"].partition(".")[0]) >= 5:
                raise _cannot_run_containers(
                    "the data folder's path has *, ? or [, and podman 5 cannot COPY from such a path"
                )
            await in_thread(self.require_containers)
            text = await in_thread(self._copy_dockerfile, source, dockerfile)
            assert isinstance(job.request, BuildRequest)
            options, environment = pass_variables(job.request.variables, text, job.say)
            job.say(f"Building {dockerfile}")
            tag = f"{_REPOSITORY}:{job.artifact}"
            command = self._podman.command(
                "build",
                *await in_thread(self._cache_options, job),
                "--force-rm",
                "--format=docker",
                f"--tag={tag}",
                # If every step is cached, podman copies the cached image, which the signature policy forbids. This
                # label adds a last step that is never cached.
                f"--label=shiponce.artifact={job.artifact}",
                f"--file={self._podman.scratch}/Dockerfile",
                f"--signature-policy={self._podman.scratch}/policy",
                *podman.limit_options(self._settings.container_build_memory_bytes),
                *options,
                ".",
            )
            # podman stores `RUN --mount=type=cache` under TMPDIR. Each app gets its own, so that caches are not shared.
            environment |= podman.environment() | {"TMPDIR": str(self.folder / "tmp")}
            if not (info.get("registries") or {}).get("search"):
                environment["CONTAINERS_REGISTRIES_CONF"] = await in_thread(self._write_registries_conf)
            async with networks.for_build(job, text) as network:
                enforcer = await in_thread(self._enforcer, source)
                if await run_limited(job, enforcer, network.wrap(command), environment, source):
                    raise BuildFailed(f"{dockerfile} could not be built. {self._advice(job.log.tail())}")
            return await in_thread(self._finish_build, tag, plan, job.is_preview)
        except PodmanError as error:
            raise _cannot_run_containers(str(error)) from error
        finally:
            await in_thread(self._podman.clear)

    def _advice(self, last_output: str) -> str:
        # podman removes a step's cgroup with the step, so only its output shows that the step was killed.
        if not re.search(r"(?m)^container exited on killed$|exit status 137$", last_output):
            return "Read its output in the log, fix it and publish again."
        limit = size_text(self._settings.container_build_memory_bytes)
        return (
            f"A step was killed, most likely for exceeding its limit of {limit} of memory. Make it use less, or ask "
            "the platform's operator to raise SHIPONCE_CONTAINER_BUILD_MEMORY_BYTES. Then publish it again."
        )

    def _enforcer(self, source: Path) -> Enforcer:
        limits = replace(Limits.for_build(self._settings), memory_bytes=0)  # podman limits the memory of each step.
        return Enforcer(limits, [source, self.folder], extra_bytes=size_of([self.folder]), leaves_cgroup=True)

    def require_containers(self) -> None:
        """Raises PlatformFailed unless a trial container runs, so that a broken host is not blamed on a Dockerfile."""
        trial = Podman(secrets.token_hex(8))
        try:
            trial.reset()
            (trial.scratch / "empty").mkdir()
            system = [path for path in ("/usr", "/bin", "/lib", "/lib64", "/nix") if Path(path).exists()]
            mounts = [f"--volume={path}:{path}:ro" for path in system]
            options = ["--rm", "--log-driver=none", "--security-opt=label=disable", *self._run_options(), *mounts]
            trial.call("run", *options, "--rootfs", f"{trial.scratch}/empty:O", "/bin/sh", "-c", ":")
        except PodmanError as error:
            raise _cannot_run_containers(f"a trial container failed with {str(error)!r}") from error
        finally:
            trial.clear()

    def _require_suitable_host(self) -> None:
        if not self._settings.containers:
            raise _cannot_run_containers("SHIPONCE_CONTAINERS is off")
        if not self._podman.scratch.parent.is_dir():
            raise _cannot_run_containers("it needs Linux, with /dev/shm")
        if re.search("[,:]", str(self.folder)):
            raise _cannot_run_containers(
                "the data folder's path has a comma or a colon, which overlay mounts cannot take"
            )

    def _prepare_build(self, no_cache: bool) -> None:
        if no_cache and self.folder.exists():
            files.delete(self.folder / "tmp")  # It holds the folders of `RUN --mount=type=cache`.
            (self.folder / _CACHE_START).write_text(str(time.time()))
        self._open()
        (self._podman.scratch / "policy").write_text(json.dumps(_signature_policy()))

    def _cache_options(self, job: Job) -> list[str]:
        """After a build without the cache, podman would go back to older layers that retained releases still use."""
        if job.is_preview:
            return ["--layers=false", "--no-cache"]
        if job.no_cache:
            return ["--layers", "--no-cache"]
        with suppress(FileNotFoundError, ValueError):
            age = max(time.time() - float((self.folder / _CACHE_START).read_text()), 0)
            return ["--layers", f"--cache-ttl={age:.3f}s"]
        return ["--layers"]

    def _open(self) -> None:
        self._podman.reset()
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        # This database lists no containers, but it records the store's path, and podman fails if the folder has moved.
        for database in ("libpod", "db.sql"):  # They are those of podman 4 and 5.
            files.delete(self.folder / "store" / database)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        self._open()
        try:
            yield
        finally:
            self._podman.clear()

    def _write_registries_conf(self) -> str:
        """Writes a copy of the host's registry settings that also searches Docker Hub, and returns its path.

        Debian's podman searches no registry by default, so `FROM nginx` would fail.
        """
        named = os.environ.get("CONTAINERS_REGISTRIES_CONF")
        paths = [Path(named)] if named else _config_paths("registries.conf")
        text = next((path.read_text() for path in paths if os.path.isfile(path)), "")  # noqa: PTH113 (never raises)
        # If the operator has set either key, even to an empty list, that choice is respected.
        if not tomllib.loads(text).keys() & {"unqualified-search-registries", "registries"}:
            text = f'unqualified-search-registries = ["docker.io"]\n{text}'
        (path := self._podman.scratch / "registries.conf").write_text(text)
        return str(path)

    def _copy_dockerfile(self, source: Path, name: str) -> str:
        """Copies the file to a fixed name, since podman runs the host's C preprocessor on a name that ends in .in."""
        text = read_dockerfile(source, name)
        (self._podman.scratch / "Dockerfile").write_text(text, encoding="utf-8")
        return text

    def _finish_build(self, tag: str, plan: ContainerPlan, is_preview: bool) -> ServerRecipe:
        config = json.loads(self._podman.call("image", "inspect", tag))[0]["Config"]
        if not config.get("Cmd") and not config.get("Entrypoint"):
            raise BuildFailed(f"{plan.dockerfile} has no CMD or ENTRYPOINT. Add one that starts a server on $PORT.")
        # Tagging the layers of earlier stages and failed builds keeps them cached for as long as this artifact is kept.
        for number, image in enumerate(self._podman.call("images", "--quiet", "--filter=dangling=true").split()):
            self._podman.call("tag", image, f"{tag}-{number}")
        exposed = (re.fullmatch(r"(\d{1,5})(/tcp)?", entry) for entry in config.get("ExposedPorts") or {})
        recipe = ServerRecipe(exposed_ports=sorted(int(entry[1]) for entry in exposed if entry))
        recipe.is_preview_image = is_preview
        if plan.data:
            recipe.container_data_path = posixpath.join("/", config.get("WorkingDir") or "", plan.data)
            if re.search("[,:]", recipe.container_data_path):
                raise BuildFailed("The image's WORKDIR has a comma or a colon, so `data` cannot be in it. Rename it.")
            recipe.data_owner = self._ids_of_user(tag) if config.get("User") else None
        return recipe

    def _ids_of_user(self, tag: str) -> tuple[int, int] | None:
        """Returns the ids of the image's USER, or None for root. podman gives them to a volume as it sets that up."""
        (volume := self._podman.scratch / "volume").mkdir()
        options = ["--pull=never", "--log-driver=none", *self._run_options(), f"--volume={volume}:/volume:U"]
        # `init` runs none of the image's programs. If it fails, so will the release, which then says why.
        self._podman.call("init", self._podman.call("create", *options, tag).strip(), check=False)
        if (status := volume.stat()).st_uid == os.geteuid():
            return None
        if os.geteuid() != 0:
            raise BuildFailed(
                "This platform runs containers without root, so it can keep `data` only for an image that has no USER. "
                "Remove USER from the Dockerfile, or `data` from shiponce.toml."
            )
        return status.st_uid, status.st_gid

    def keep_only(self, artifacts: Collection[str]) -> None:
        with self._opened():
            for tag in self._tags():
                if tag.partition("-")[0] not in artifacts:
                    self._podman.call("rmi", f"{_REPOSITORY}:{tag}")

    def is_only_a_cache(self) -> bool:
        """Returns True if the store works but has no finished image, as while an app's first Dockerfile still fails."""
        with suppress(PodmanError), self._opened():
            return not self._tags()
        return False

    def lacks(self, artifact: str) -> bool:
        """Returns True if the store works but does not have the artifact's image."""
        with suppress(PodmanError), self._opened():
            return artifact not in self._tags()
        return False

    def _tags(self) -> list[str]:
        names = self._podman.call("images", "--format={{.Repository}}:{{.Tag}}").split()
        return [name.partition(":")[2] for name in names if name.startswith(f"{_REPOSITORY}:")]

    def delete(self) -> None:
        if podman.program():
            with self._opened():  # Without root, the layers belong to mapped user ids and only podman can delete them.
                self._podman.call("rmi", "--all", "--force", check=False)
        files.delete(self.folder)


def fetch_podman() -> None:
    """Fetches podman, unless the host has one or it has been fetched before. It blocks."""
    try:
        if not podman.program():
            programs.find("podman")
    except SetupError as error:
        structlog.get_logger().error("cannot fetch podman", error=str(error))
        raise _cannot_run_containers("podman is not installed, and could not be fetched from conda-forge") from error


def clear_builds(data_dir: Path) -> None:
    """Removes the containers and mounts that the builds of a killed orchestrator left behind."""
    for folder in data_dir.resolve().glob("apps/*/images*"):
        _podman_of(folder).clear()


def _podman_of(folder: Path) -> Podman:
    return Podman(hashlib.sha256(os.fsencode(folder)).hexdigest()[:16], folder / "store")


def _require_limits(host: dict[str, Any]) -> None:
    """Requires the cgroup controllers. Without them podman only warns, and runs the container with no limit."""
    if missing := sorted({"memory", "pids"} - set(host.get("cgroupControllers") or [])):
        raise _cannot_run_containers(
            f"the orchestrator's user has no {' or '.join(missing)} cgroup controller to limit one with"
        )


def _config_paths(name: str) -> list[Path]:
    return [Path.home() / ".config/containers" / name, Path("/etc/containers", name)]


def _signature_policy() -> object:
    """Returns the host's signature policy, changed so that `FROM` cannot read a file or folder on the host."""
    paths = _config_paths("policy.json")
    if prefix := podman.conda_prefix(podman.program() or Path()):
        paths.append(prefix / "etc/containers/policy.json")
    if not (path := next(filter(os.path.isfile, paths), None)):
        raise _cannot_run_containers("podman has no /etc/containers/policy.json")
    policy = json.loads(path.read_bytes())
    local = ("dir", "oci", "oci-archive", "docker-archive", "docker-daemon", "tarball", "sif", "containers-storage")
    policy.setdefault("transports", {}).update({name: {"": [{"type": "reject"}]} for name in local})
    return policy


def _cannot_run_containers(reason: str) -> PlatformFailed:
    return PlatformFailed(
        f"This platform cannot run containers: {reason}. The Dockerfile is not at fault. Tell the platform's operator, "
        "or leave the Dockerfile out of the source, so that the app is built from its other files."
    )
