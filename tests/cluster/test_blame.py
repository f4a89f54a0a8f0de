"""Failures as a real kubelet reports them, each blamed on the right party."""

import base64
import json

from tests.cluster import apps
from tests.cluster.network import REGISTRY
from tests.cluster.platform import APPS

FILL_MEMORY = "python3 -c \"b'x' * 2**30\""


def test_a_crash_loop_is_the_apps_fault(platform, project):
    ended = platform.publish(project, apps.server("", start="echo no database; exit 3"))
    assert ended.outcome == "UNHEALTHY" and "exited with code 3" in ended.message
    assert "no database" in ended.log
    assert platform.get(project).status_code == 404


def test_a_server_that_runs_out_of_memory_is_the_apps_fault(platform, project):
    ended = platform.publish(project, apps.server("", start=FILL_MEMORY))
    assert ended.outcome == "UNHEALTHY" and "out of memory" in ended.message


def test_a_build_that_runs_out_of_memory_is_the_apps_fault(platform, project):
    ended = platform.publish(project, apps.server("", build=FILL_MEMORY))
    assert ended.outcome == "BUILD" and "out of memory" in ended.message


def test_a_missing_base_image_is_the_apps_fault(platform, project):
    """The registry refuses every pull from a build. Its mirror does not, so it can answer that the image is missing."""
    ended = platform.publish(project, {"Dockerfile": f"FROM {REGISTRY}/no-such-image:1\n"})
    assert ended.outcome == "BUILD"
    assert any("no-such-image" in line and "manifest unknown" in line for line in ended.log)


def test_an_image_that_the_node_cannot_pull_is_the_platforms_fault(platform, project, alone):
    login = platform.api.call("GET", APPS, "secrets/pull")["data"]
    expired = json.dumps({"auths": {REGISTRY: {"auth": base64.b64encode(b"test:expired").decode()}}})
    platform.api.call("PATCH", APPS, "secrets/pull", {"stringData": {".dockerconfigjson": expired}})
    try:
        ended = platform.publish(project, apps.site("never served"))
    finally:
        platform.api.call("PATCH", APPS, "secrets/pull", {"data": login})
    assert ended.outcome == "PLATFORM" and "cannot pull an image" in ended.message
