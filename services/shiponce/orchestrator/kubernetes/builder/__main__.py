"""Runs one stage of a build, in the folder that the pod's containers share.

`fetch` unpacks the source into app/, `build` turns it into an image or layers, and `push` sends those to the registry.
"""

import json
import os
import resource
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from shiponce.orchestrator import detect, messages
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed
from shiponce.orchestrator.kubernetes.builder import (
    MAX_RESULT_BYTES,
    BuildSpec,
    cache,
    dockerfiles,
    image_facts,
    images,
    registries,
    sites,
    toolchains,
)
from shiponce.orchestrator.kubernetes.builder.inputs import LIMITS_VARIABLE, BuildLimits
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.orchestrator.sites import unused_rules
from shiponce.v1.orchestrator_pb2 import BuildRequest

_MAX_MESSAGE_CHARACTERS = 600  # Even if JSON escapes every character, the result then fits in 4 KiB.
_MAX_OPEN_FILES = 1 << 20
_MAX_RELEASE_COMMAND_BYTES = 1000


def fetch(stage: Stage) -> None:
    """Unpacks the source and downloads the cache. It has the platform's credentials, and runs no app code."""
    from shiponce.sources import store, unpack  # These are slow to import, and only this stage needs them.

    spec = stage.spec
    stage.say("Unpacking the source")
    try:
        with tempfile.TemporaryFile(dir=stage.folder) as archive:
            store.SourceStore(spec.source_store).fetch_blocking(spec.digest, archive)
            limits = unpack.Limits(spec.max_unpacked_bytes, spec.max_unpacked_entries)
            for note in unpack.unpack(archive, stage.folder / "app", limits):
                stage.say(note)
    except store.StoreError as error:
        raise PlatformFailed(f"The source could not be read: {error}. Publish again.") from error
    except unpack.BadArchive as error:
        raise BuildFailed(str(error)) from error
    plan = detect.plan_for(stage.folder / "app")
    if not isinstance(plan, detect.StaticSitePlan):
        _refuse_data(plan.data)
        stage.result.health_path, stage.result.port = plan.health_path, plan.port
        _report_release_step(stage, plan.release)
    # A Dockerfile's steps are not cached, so such a build needs the cache only if it also runs commands.
    if not isinstance(plan, detect.ContainerPlan) or plan.commands:
        cache.download(stage)


def _refuse_data(folder: str) -> None:
    if folder:
        raise BuildFailed(
            "This platform runs apps on Kubernetes, where it cannot keep a data folder. Remove `data` from "
            "shiponce.toml, and keep the app's data in a database or a bucket that a variable names."
        )


def _report_release_step(stage: Stage, command: str) -> None:
    """Refuses a command that the node would cut out of the result, because the step would then not be run."""
    stage.result.release_command = command
    size = len(stage.result.to_json().encode()) + 16  # The count of lines in it may still grow.
    if command and (len(command.encode()) > _MAX_RELEASE_COMMAND_BYTES or size > MAX_RESULT_BYTES):
        raise BuildFailed(
            f"The `release` command is too long. It may have {_MAX_RELEASE_COMMAND_BYTES:,} bytes, or fewer if many "
            "of them are not letters or digits. Put it in a script, and name that script in `release`."
        )


def build(stage: Stage) -> None:
    """Runs the app's code, with the app's variables and no credentials."""
    source, limits = stage.folder / "app", BuildLimits.from_json(os.environ.get(LIMITS_VARIABLE, "{}"))
    # Containers often start with a soft limit of 1,024 open files, and package managers and bundlers need more.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _MAX_OPEN_FILES), hard_limit))
    plan = detect.plan_for(source)
    for line in detect.describe(plan):
        stage.say(line)
    build_cache = cache.BuildCache(stage)
    build_cache.unpack()
    build_cache.drop_outdated(Source(source), plan)
    toolchain_folders = toolchains.provide(stage, plan.toolchains, build_cache.folder, limits.max_toolchains)
    finder = detect.OutputFinder(source, plan)
    environment = {
        **images.ENVIRONMENT,
        **build_cache.environment(plan.toolchains),
        "CI": "true",
        "PATH": images.app_path(source, toolchain_folders, os.environ["PATH"]),
        **plan.environment,
        **{variable.name: variable.value for variable in stage.variables},
    }
    _run_commands(stage, plan.install, source, environment)
    if plan.build:
        build_cache.lend_framework_folders(source)
        _run_commands(stage, plan.build, source, environment)
        build_cache.take_framework_folders(source)

    if isinstance(plan, detect.StaticSitePlan):
        output, notes = finder.find()
        for note in notes:
            stage.say(note)
        sites.write_image(stage, source, output, plan.many_pages, build_cache.folder, limits)
    else:
        for note in unused_rules.of_server(source):
            stage.say(note)
        if isinstance(plan, detect.ContainerPlan):
            dockerfiles.build(stage, source, plan.dockerfile)
        else:
            images.write_server(stage, source, plan.start, toolchain_folders)
    build_cache.pack(limits.max_build_cache_bytes)


def _run_commands(
    stage: Stage, commands: Sequence[detect.BuildCommand], source: Path, environment: Mapping[str, str]
) -> None:
    for command in commands:
        stage.say(f"$ {command.text}")
        if code := stage.run(["/bin/sh", "-c", command.text], source, environment):
            if command.missing_if_fails:
                raise PlatformFailed(
                    f"This app needs {command.missing_if_fails}, which the platform lacks. Ask its operator for it."
                )
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = stage.output.mask(command.text)[:200]
            advice = command.advice or "Read its output in the log, fix it and publish again."
            raise BuildFailed(f"`{shown}` ended with {how}. {advice}")


def push(stage: Stage) -> None:
    """Pushes the image and the cache. It has the registry's credentials, and runs no app code."""
    stage.say("Pushing the image")
    if os.path.lexists(layout := stage.folder / dockerfiles.LAYOUT):
        stage.result.image = registries.push_layout(stage, layout, stage.spec.image)
        stage.result.port, stage.result.runs_in_shell = image_facts.read(layout)
    else:
        stage.result.image = images.push(stage)
    cache.upload(stage)


def main(name: str) -> int:
    spec = BuildSpec(**json.loads(os.environ["SHIPONCE_ORDER"]))
    file = os.environ.get("SHIPONCE_VARIABLES_FILE")
    variables = BuildRequest.FromString(Path(file).read_bytes() if file else b"").variables
    timeout_failure: Failed = PlatformFailed(
        f"The registry did not answer in time, in the build's {name} stage. Publish again."
    )
    if name == "build":
        timeout_failure = BuildFailed(messages.build_timeout(spec.timeout_seconds))
    stage = Stage(spec, variables, timeout_failure)
    try:
        with stage.enforcing_deadline():
            {"fetch": fetch, "build": build, "push": push}[name](stage)
    except Exception as error:
        unexpected = (
            f"The builder failed ({error!r}). Publish again, and tell the platform's operator if it happens again."
        )
        message = str(error) if isinstance(error, Failed) else unexpected
        stage.result.message = stage.output.mask(message)[:_MAX_MESSAGE_CHARACTERS]
        stage.result.apps_fault = isinstance(error, BuildFailed)
    stage.write(stage.output.close())
    Path(os.environ["SHIPONCE_RESULT_FILE"]).write_text(stage.result.to_json(), encoding="utf-8")
    return 1 if stage.result.message else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
