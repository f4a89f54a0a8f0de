"""The builder fetches no toolchains. It must say where that matters, and still obey a lock file."""

import shutil

from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM
from tests.support.programs import unavailable
from tests.system.kubernetes.conftest import files


async def test_a_package_manager_comes_from_npm_and_another_version_of_node_is_named(cluster, serving, caller):
    more = {"package.json": "{}", "yarn.lock": "# yarn lockfile v1", ".nvmrc": "16"}
    build = await caller.build(1, await caller.upload({**files(script="command -v yarn; yarn -v"), **more})).until()
    assert build.last.artifact, build.lines
    assert any(line.startswith(".nvmrc asks for node 16.") and "uses its own: v" in line for line in build.lines)
    path, version = build.lines[build.lines.index("$ sh build.sh") + 1 :][:2]
    assert path.endswith(".shiponce-tools/node_modules/.bin/yarn") and version.startswith("1.")


async def test_a_missing_toolchain_is_the_platforms_fault_and_is_named(cluster, serving, caller):
    if shutil.which("hugo"):
        unavailable("This test needs a host without Hugo.")
    source = await caller.upload({**files(script="hugo"), "hugo.toml": ""})
    failure = (await caller.build(1, source).until()).last.failure
    assert failure.kind == FAILURE_KIND_PLATFORM and "needs hugo" in failure.message, failure
    assert "Dockerfile" in failure.message
    await caller.built(2, await caller.upload({**files(), "hugo.toml": ""}))  # This one never runs it.
