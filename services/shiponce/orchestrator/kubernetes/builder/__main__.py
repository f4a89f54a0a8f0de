"""Runs one stage in the pod's shared folder: source to app/, app/ to image/, image/ to the registry."""

import json
import os
import sys
import tempfile
from pathlib import Path

from shiponce.orchestrator import plan
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed
from shiponce.orchestrator.kubernetes.builder import Order, images
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.v1.orchestrator_pb2 import BuildRequest

_MAX_MESSAGE_CHARACTERS = 600  # Even with each one escaped, the result fits in 4 KiB.


def fetch(stage: Stage) -> None:
    """Has the store's and the registry's credentials, and runs nothing of the app's."""
    from shiponce.sources import store, unpack  # These are slow to import, and only this stage needs them.

    order = stage.order
    stage.say("Unpacking the source")
    try:
        with tempfile.TemporaryFile(dir=stage.folder) as archive:
            store.SourceStore(order.source_store).fetch_blocking(order.digest, archive)
            limits = unpack.Limits(order.max_unpacked_bytes, order.max_unpacked_entries)
            for note in unpack.unpack(archive, stage.folder / "app", limits):
                stage.say(note)
    except store.StoreError as error:
        raise PlatformFailed(f"The source could not be read: {error}. Publish again.") from error
    except unpack.BadArchive as error:
        raise BuildFailed(str(error)) from error
    found = plan.detect(stage.folder / "app")
    stage.result.health_path = "" if isinstance(found, plan.Site) else found.health_path
    if not isinstance(found, plan.Container):
        copy = (*_skopeo(order, "src"), f"docker://{order.runtime_image}", "oci:runtime")
        stage.must("The platform's runtime image could not be pulled from the registry.", *copy)


def build(stage: Stage) -> None:
    """Runs the app's code, with the app's variables and no credentials."""
    source = stage.folder / "app"
    found = plan.detect(source)
    path = f"{source}/.venv/bin:{source}/node_modules/.bin:{os.environ['PATH']}"
    environment = {"CI": "true", "PATH": path} | {variable.name: variable.value for variable in stage.variables}
    for command in found.build:
        stage.say(f"$ {command.text}")
        if code := stage.run(["/bin/sh", "-c", command.text], source, environment):
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            shown = stage.output.mask(command.text)[:200]
            raise BuildFailed(f"`{shown}` ended with {how}. Read its output in the log, fix it and publish again.")
    images.make(stage, found)


def push(stage: Stage) -> None:
    """Has the registry's credentials. It trusts nothing in the folder, where a link could point at them."""
    image = stage.folder / "image"
    if image.is_symlink() or any(path.is_symlink() for path in image.rglob("*")):
        raise BuildFailed("The build replaced a part of its image with a link. Make it write only in its own folder.")
    stage.say("Pushing the image")
    with tempfile.NamedTemporaryFile("r") as digest:
        copy = (
            *_skopeo(stage.order, "dest"),
            "--digestfile",
            digest.name,
            "oci:image",
            f"docker://{stage.order.image}",
        )
        stage.must("The image could not be pushed to the registry.", *copy)
        stage.result.image = f"{stage.order.image}@{Path(digest.name).read_text().strip()}"


def _skopeo(order: Order, side: str) -> tuple[str, ...]:
    return "skopeo", "copy", "--quiet", "--retry-times=2", f"--{side}-tls-verify={not order.insecure_registry}"


def main(name: str) -> int:
    order = Order(**json.loads(os.environ["SHIPONCE_ORDER"]))
    file = os.environ.get("SHIPONCE_VARIABLES_FILE")
    variables = BuildRequest.FromString(Path(file).read_bytes() if file else b"").variables
    late: Failed = PlatformFailed(f"The registry did not answer in time, in the build's {name} stage. Publish again.")
    if name == "build":
        late = BuildFailed(
            f"The build passed its deadline of {order.timeout_seconds:g} seconds and was ended. Check that it exits "
            "by itself, and does not watch files or wait for input."
        )
    stage = Stage(order, variables, late)
    try:
        {"fetch": fetch, "build": build, "push": push}[name](stage)
    except Exception as error:
        unforeseen = f"The builder failed ({error!r}). Publish again, and tell the platform's operator if this lasts."
        message = str(error) if isinstance(error, Failed) else unforeseen
        stage.result.message = stage.output.mask(message)[:_MAX_MESSAGE_CHARACTERS]
        stage.result.apps_fault = isinstance(error, BuildFailed)
    stage.write(stage.output.close())
    Path(os.environ["SHIPONCE_RESULT_FILE"]).write_text(stage.result.to_json(), encoding="utf-8")
    return 1 if stage.result.message else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
