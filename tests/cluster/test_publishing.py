"""Each kind of source is built in a real pod, and served through the ingress controller."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from shiponce.orchestrator.kubernetes.record import app_name
from tests.cluster import apps
from tests.cluster.network import REGISTRY
from tests.cluster.platform import APPS, BUILDS, PATIENCE, is_ready
from tests.support.waiting import until
from tests.system.kubernetes.test_manual import block


def images_of(project):
    url = f"http://{REGISTRY}/v2/apps/{app_name(project)}/tags/list"
    return httpx2.get(url, auth=("test", "dummy"), trust_env=False).raise_for_status().json()["tags"]


def test_the_documented_check_passes(platform):
    platform.api.run("bash", "-e", "-c", block("shiponce doctor"))


@pytest.mark.parametrize("kind", [apps.site, apps.server, apps.container])
def test_three_simultaneous_publishes_give_one_job_and_one_live_app(platform, project, kind):
    source = platform.upload(kind("hello"))
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda _: platform.client.publish(project, source, slug=project), range(3)))
    assert sum(result.started for result in results) == 1
    assert len({result.deployment_id for result in results}) == 1

    ended = platform.ended(results[0])
    assert ended.outcome == "SUCCEEDED" and ended.deployment.url == f"http://{project}.localhost"
    assert platform.get(project).text == "hello"
    assert len(platform.objects(BUILDS, "jobs", project)) == 1
    (build,) = platform.objects(BUILDS, "pods", project)
    assert build["status"]["phase"] == "Succeeded" and build["spec"]["hostUsers"] is False
    (pod,) = platform.objects(APPS, "pods", project)
    assert is_ready(pod)
    assert images_of(project)
    if kind is apps.server:
        assert "listening" in platform.client.get_output(project)

    assert platform.ended(platform.client.delete(project)).outcome == "SUCCEEDED"
    assert platform.get(project).status_code == 404
    until(lambda: not images_of(project), PATIENCE, interval=1)
