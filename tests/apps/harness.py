"""Generates an app with its framework's own generator, publishes it unchanged, and checks a page and an asset.

Set TEST_APPS_DIR to keep the generated apps in that folder, so that the next run need not generate them again.
Set TEST_APPS_GITHUB=1 to also run the generators that download their templates from GitHub.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from shiponce import programs
from tests.support.sources import write

_LINKED_ASSET = r"""(?:src|href)=["']?((?!\w+:|//)[^"'\s>]+\.(?:m?js|css))\b"""
_MAX_ASSETS = 10
# Next.js reports each build to its makers unless it is told not to. The other frameworks do not when CI is set.
_NO_TELEMETRY = {"NEXT_TELEMETRY_DISABLED": "1"}


@dataclass(frozen=True)
class App:
    name: str
    # A shell script. It runs in an empty folder, and must leave the app in a folder named `app`.
    generate: str
    detected: str  # What the log must say after "Detected".
    text: str  # What the page must contain.
    page: str = "/"
    asset: str = ""  # By default, the scripts and style sheets that the page links to.
    tools: tuple[str, ...] = ()  # The conda-forge packages that the script needs, such as "nodejs 24.*".
    # Files that are written in `app` after the script, for a generator that writes no page.
    files: dict[str, str | dict] = field(default_factory=dict)
    missing_page_status: int | None = None
    # A file, and a text in it that reaches the page. The text is changed, and the app is published again.
    edit: tuple[str, str] | None = None
    cached: str = "installed dependencies"  # What the build of that edit must take from the cache.
    needs_github: bool = False  # Whether the generator downloads its template, which then has no fixed version.
    quick: bool = False  # Whether it is in the sample that `make test-all` runs.


def check(app, stack, tmp_path):
    if app.needs_github and not os.environ.get("TEST_APPS_GITHUB"):
        pytest.skip(
            f"The generator of {app.name} downloads its template from GitHub. Set TEST_APPS_GITHUB=1 to run it."
        )
    folder = generate(app, Path(os.environ.get("TEST_APPS_DIR", tmp_path)), tmp_path)
    settings = [f"{name}={value}" for name, value in _NO_TELEMETRY.items()]
    assert stack.cli("vars", "set", "--project", "app", *settings).returncode == 0
    log = publish(stack, folder)
    assert any(line.startswith(f"Detected {app.detected}") for line in log), log
    assets = check_page(app, stack, app.text)
    if app.missing_page_status:
        assert stack.get("app", "/no/such/page").status_code == app.missing_page_status
    if app.edit:
        check_edit(app, stack, shutil.copytree(folder, tmp_path / "edited", symlinks=True), assets)


def check_page(app, stack, text):
    """Checks the page and its assets, and returns the answer for each asset by its path."""
    page = stack.get("app", app.page)
    assert page.status_code == 200 and text in page.text, page.text
    assert "immutable" not in page.headers.get("cache-control", "")
    links = [app.asset] if app.asset else re.findall(_LINKED_ASSET, page.text)[:_MAX_ASSETS]
    assets = {path: stack.get("app", path) for path in (urlsplit(urljoin(app.page, link)).path for link in links)}
    for path, asset in assets.items():
        # A missing file may be answered with a page.
        assert asset.status_code == 200 and "html" not in asset.headers["content-type"], path
    # A new app's style sheet may be empty.
    assert any(asset.content for asset in assets.values()), page.text
    return assets


def check_edit(app, stack, folder, old_assets):
    file, text = app.edit
    (folder / file).write_text((folder / file).read_text().replace(text, f"{text} after an edit"))
    log = publish(stack, folder)
    assert any(line.startswith(f"Cache: using {app.cached}") for line in log), log
    check_page(app, stack, f"{text} after an edit")
    # A tab that was opened before the edit still asks for the old hashed files.
    for path, asset in old_assets.items():
        if "immutable" in asset.headers.get("cache-control", ""):
            assert stack.get("app", path).content == asset.content, path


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
        path = os.pathsep.join([*(str(fetch_tool(spec) / "bin") for spec in app.tools), os.environ["PATH"]])
        environment = {**os.environ, **_NO_TELEMETRY, "PATH": path, "CI": "true", "npm_config_yes": "true"}
        subprocess.run(["sh", "-ec", app.generate], cwd=work, env=environment, stdin=subprocess.DEVNULL, check=True)
        write(work / "app", app.files)
        store.mkdir(parents=True, exist_ok=True)
        shutil.move(work / "app", folder)
    return folder


def fetch_tool(spec):
    prefix = programs.cache_dir() / "test-apps" / re.sub(r"\W+", "-", spec).strip("-")
    subprocess.run([sys.executable, "-m", "shiponce.programs", spec, prefix], check=True)
    return prefix
