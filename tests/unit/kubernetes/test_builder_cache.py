"""Which parts of a build's cache are still used after a change."""

from types import SimpleNamespace

import pytest

from shiponce.orchestrator import detect
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.kubernetes.builder.cache import BuildCache
from shiponce.v1.deployment_pb2 import Variable
from tests.support.sources import write

_APP = {"package.json": '{"scripts": {"start": "node server.js"}}', "server.js": ""}


def parts_left(folder, files, value="one"):
    """Begins a build of these files, and returns the parts that it may use. It then fills both parts."""
    for name, text in files.items():
        (folder / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "app" / name).write_text(text)
    cache = BuildCache(SimpleNamespace(folder=folder, variables=[Variable(name="KEY", value=value)], say=print))
    cache.folder.mkdir(exist_ok=True)
    cache.drop_outdated(Source(folder / "app"), detect.plan_for(folder / "app"))
    left = {path.name for path in cache.folder.iterdir() if path.is_dir()}
    for part in ("downloads", "frameworks"):
        (cache.folder / part).mkdir(exist_ok=True)
    return left


@pytest.mark.parametrize(
    ("change", "value", "expected"),
    [
        ({"server.js": "// edited"}, "one", {"downloads", "frameworks"}),
        ({}, "two", {"downloads"}),
        ({"patches/left-pad.patch": "new"}, "one", {"downloads"}),
        ({"node_modules/own/index.js": ""}, "one", {"downloads"}),
        ({"vendor/own-1.0.0.tgz": "new"}, "one", {"frameworks"}),
    ],
)
def test_a_part_is_dropped_if_its_tool_would_miss_the_change(tmp_path, change, value, expected):
    parts_left(tmp_path, _APP)
    assert parts_left(tmp_path, change, value) == expected


@pytest.mark.parametrize(
    "own_packages",
    [
        {"node_modules/own/index.js": ""},
        {"package.json": '{"scripts": {"start": "a"}, "dependencies": {"a": "file:a"}}'},
    ],
)
def test_a_source_with_its_own_packages_stores_no_frameworks_folder(tmp_path, own_packages):
    parts_left(tmp_path, _APP)
    source, logs = write(tmp_path / "app", own_packages), [[], []]
    for log in logs:
        cache = BuildCache(SimpleNamespace(folder=tmp_path, variables=[], say=log.append))
        cache.drop_outdated(Source(source), detect.plan_for(source))
        write(source, {".next/cache/work": ""})
        cache.take_framework_folders(source)
        assert not (cache.folder / "frameworks").exists() and not (source / ".next/cache").exists()
    assert logs == [["The cache's `frameworks` folder is not used, because the source has its own packages"], []]
