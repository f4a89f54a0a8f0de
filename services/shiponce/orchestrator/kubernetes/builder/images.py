"""Makes the image of a site or a server: the runtime image with the app's files added.

`build` writes the new layers and the image's settings into layers/, and `push` has the registry add them to the runtime
image. The runtime's own layers are never unpacked, and are not even downloaded if they are in the same registry.
"""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.kubernetes.builder import registries, toolchains
from shiponce.orchestrator.kubernetes.builder.stage import Stage

_USER = 10001
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TOOLCHAINS_LAYER, _APP_LAYER, _SETTINGS = "layers/toolchains.tar.gz", "layers/app.tar.gz", "layers/settings.json"
# Both a server's image and a build's commands get these variables.
ENVIRONMENT = {"LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}


def app_path(source: Path, toolchain_folders: Sequence[Path], system_path: str) -> str:
    """Returns the value of PATH for an app's commands, with the programs that the app installed first."""
    return f"{source}/.venv/bin:{source}/node_modules/.bin:{toolchains.search_path(toolchain_folders, system_path)}"


def write_server(stage: Stage, source: Path, start: str, toolchain_folders: Sequence[Path]) -> None:
    """Writes the layers and settings of a server's image.

    Every file keeps the path at which it was built, because virtual environments contain absolute paths.
    """
    if needed := toolchains.needed_to_run(toolchain_folders, start):
        # This layer is the same from build to build, so the registry and the nodes hold one copy of it.
        _write_layer(stage, _TOOLCHAINS_LAYER, Path("/"), needed, owner=0)
    _write_layer(stage, _APP_LAYER, Path("/"), [source], _USER)
    variables = {"PATH": app_path(source, needed, _PATH), "NODE_ENV": "production", "PIP_NO_CACHE_DIR": "1"}
    _write_settings(stage, str(source), ["/bin/sh", "-c", start], ENVIRONMENT | variables)


def write_site(stage: Stage, root: Path) -> None:
    """Writes the layer and settings of a site's image. `root`/srv must hold a Caddyfile and the files to serve."""
    _write_layer(stage, _APP_LAYER, root, [root / "srv"], _USER)
    _write_settings(stage, "/srv", ["caddy", "run", "--config", "Caddyfile"], {"PATH": _PATH})


def _write_layer(stage: Stage, name: str, root: Path, folders: Sequence[Path], owner: int) -> None:
    (stage.folder / name).parent.mkdir(exist_ok=True)
    if not stage.pack(stage.folder / name, root, *(str(each.relative_to(root)) for each in folders), owner=owner):
        raise PlatformFailed(
            "The image could not be put together. Publish again, and tell the platform's operator if it happens again."
        )


def _write_settings(stage: Stage, folder: str, command: list[str], variables: Mapping[str, str]) -> None:
    settings = {"folder": folder, "command": command, "variables": {"HOME": "/tmp", **variables}}
    (stage.folder / _SETTINGS).write_text(json.dumps(settings))


def push(stage: Stage) -> str:
    """Pushes the image, and returns its name with its digest. The app's code could have written what this reads."""
    registries.require_plain_files(stage.folder / "layers")
    try:
        settings = registries.read_object(stage.folder / _SETTINGS)
        options = [f"--workdir={settings['folder']}", f"--cmd={_as_csv(settings['command'])}"]
        options += [f"--env={name}={value}" for name, value in settings["variables"].items()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error) as error:
        raise BuildFailed("The build damaged its image's settings. Make it write only in its own folder.") from error
    layers = [layer for name in (_TOOLCHAINS_LAYER, _APP_LAYER) if (layer := stage.folder / name).exists()]
    return registries.push_on_runtime_image(stage, layers, stage.spec.image, f"--user={_USER}:{_USER}", *options)


def _as_csv(words: list[str]) -> str:
    """crane reads a list from a line of CSV."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="").writerow(words)
    return text.getvalue()
