"""Generates an app with its framework's own generator, publishes it unchanged, and checks a page and an asset.

Set TEST_APPS_DIR to keep the generated apps in that folder, so that the next run need not generate them again.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from shiponce import programs

_LINKED_ASSET = r"""(?:src|href)=["']?((?!\w+:|//)[^"'\s>]+\.(?:m?js|css))\b"""


@dataclass(frozen=True)
class App:
    name: str
    # A shell script. It runs in an empty folder, and must leave the app in a folder named `app`.
    generate: str
    detected: str  # What the log must say after "Detected".
    text: str  # What the page must contain.
    page: str = "/"
    asset: str = ""  # By default, the first script or style sheet that the page links to.
    tools: tuple[str, ...] = ()  # The conda-forge packages that the script needs, such as "nodejs 24.*".
    # Files that are written in `app` after the script, for a generator that writes no page.
    files: dict[str, str] = field(default_factory=dict)
    missing_page_status: int | None = None
    quick: bool = False  # Whether it is in the sample that `make test-all` runs.


def check(app, stack, tmp_path):
    folder = generate(app, Path(os.environ.get("TEST_APPS_DIR", tmp_path)), tmp_path)
    log = publish(stack, folder)
    assert any(line.startswith(f"Detected {app.detected}") for line in log), log

    page = stack.get("app", app.page)
    assert page.status_code == 200 and app.text in page.text, page.text
    path = app.asset or urlsplit(urljoin(app.page, re.search(_LINKED_ASSET, page.text)[1])).path
    asset = stack.get("app", path)
    # A missing file may be answered with a page.
    assert asset.status_code == 200 and asset.content and "html" not in asset.headers["content-type"], path
    if app.missing_page_status:
        assert stack.get("app", "/no/such/page").status_code == app.missing_page_status


def publish(stack, folder):
    """Publishes with the command, as a user does, and returns the lines that it printed."""
    done = stack.cli("publish", folder, "--project", "app", "--slug", "app")
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return [line.strip() for line in done.stdout.splitlines()]


def generate(app, store, tmp_path):
    folder = store / app.name
    if not folder.exists():
        work = tmp_path / "generator"
        work.mkdir()
        path = os.pathsep.join([*(str(_tool(spec) / "bin") for spec in app.tools), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, "CI": "true", "npm_config_yes": "true"}
        subprocess.run(["sh", "-ec", app.generate], cwd=work, env=environment, stdin=subprocess.DEVNULL, check=True)
        for name, text in app.files.items():
            (work / "app" / name).parent.mkdir(parents=True, exist_ok=True)
            (work / "app" / name).write_text(text)
        store.mkdir(parents=True, exist_ok=True)
        shutil.move(work / "app", folder)
    return folder


def _tool(spec):
    prefix = programs.cache_dir() / "test-apps" / re.sub(r"\W+", "-", spec).strip("-")
    subprocess.run([sys.executable, "-m", "shiponce.programs", spec, prefix], check=True)
    return prefix
