"""Runs one stage of a build, in the folder that the pod's containers share.

`fetch` unpacks the source into app/, `build` turns app/ into image/, and `push` sends image/ to the registry.
"""

import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from shiponce.orchestrator import detect
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed
from shiponce.orchestrator.kubernetes.builder import BuildSpec, images, toolchains
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.v1.orchestrator_pb2 import BuildRequest

_MAX_MESSAGE_CHARACTERS = 600  # Even if JSON escapes every character, the result then fits in 4 KiB.


def fetch(stage: Stage) -> None:
    """Unpacks the source and pulls the runtime image. It has the platform's credentials, and runs no app code."""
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
    stage.result.health_path = "" if isinstance(plan, detect.StaticSitePlan) else plan.health_path
    if not isinstance(plan, detect.StaticSitePlan) and plan.port:
        stage.say("`port` in shiponce.toml is not used on Kubernetes, where a server must listen on $PORT.")
    if not isinstance(plan, detect.ContainerPlan):
        copy = (*_skopeo(spec, "src"), f"docker://{spec.runtime_image}", "oci:runtime")
        stage.run_or_fail("The platform's runtime image could not be pulled from the registry.", *copy)


def build(stage: Stage) -> None:
    """Runs the app's code, with the app's variables and no credentials."""
    source = stage.folder / "app"
    plan = detect.plan_for(source)
    for line in (*detect.describe(plan), *toolchains.notes(plan)):
        stage.say(line)
    finder = detect.OutputFinder(source, plan)
    path = f"{source}/.venv/bin:{source}/node_modules/.bin:{source}/{toolchains.BIN}:{os.environ['PATH']}"
    variables = {variable.name: variable.value for variable in stage.variables}
    environment = {"CI": "true", "PATH": path, **plan.environment, **variables}
    for command in (*toolchains.install_commands(plan), *plan.commands):
        stage.say(f"$ {command.text}")
        if code := stage.run(["/bin/sh", "-c", command.text], source, environment):
            if code == 127:
                toolchains.raise_if_missing(plan)
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = stage.output.mask(command.text)[:200]
            advice = command.advice or "Read its output in the log, fix it and publish again."
            raise BuildFailed(f"`{shown}` ended with {how}. {advice}")
    if isinstance(plan, detect.StaticSitePlan):
        output, notes = finder.find()
        for note in notes:
            stage.say(note)
        plan = replace(plan, output=output)
    images.write_image(stage, plan)


def push(stage: Stage) -> None:
    """Pushes the image. It has the registry's credentials, so it refuses links, which could point at them."""
    image = stage.folder / "image"
    if image.is_symlink() or any(path.is_symlink() for path in image.rglob("*")):
        raise BuildFailed("The build replaced a part of its image with a link. Make it write only in its own folder.")
    stage.say("Pushing the image")
    with tempfile.NamedTemporaryFile("r") as digest:
        copy = (
            *_skopeo(stage.spec, "dest"),
            "--digestfile",
            digest.name,
            "oci:image",
            f"docker://{stage.spec.image}",
        )
        stage.run_or_fail("The image could not be pushed to the registry.", *copy)
        stage.result.image = f"{stage.spec.image}@{Path(digest.name).read_text().strip()}"


def _skopeo(spec: BuildSpec, side: str) -> tuple[str, ...]:
    return "skopeo", "copy", "--quiet", "--retry-times=2", f"--{side}-tls-verify={not spec.insecure_registry}"


def main(name: str) -> int:
    spec = BuildSpec(**json.loads(os.environ["SHIPONCE_ORDER"]))
    file = os.environ.get("SHIPONCE_VARIABLES_FILE")
    variables = BuildRequest.FromString(Path(file).read_bytes() if file else b"").variables
    timeout_failure: Failed = PlatformFailed(
        f"The registry did not answer in time, in the build's {name} stage. Publish again."
    )
    if name == "build":
        timeout_failure = BuildFailed(
            f"The build passed its deadline of {spec.timeout_seconds:g} seconds and was ended. Check that it exits "
            "by itself, and does not watch files or wait for input."
        )
    stage = Stage(spec, variables, timeout_failure)
    try:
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
