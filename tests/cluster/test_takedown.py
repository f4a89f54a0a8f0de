"""An operator suspends, resumes and purges an app, as its visitors and the cluster see it."""

from shiponce.orchestrator import suspended_page
from tests.cluster import apps
from tests.cluster.platform import APPS, BUILDS
from tests.cluster.test_publishing import images_of


def test_an_app_is_suspended_resumed_without_a_build_and_purged(platform, project):
    client = platform.client
    assert platform.publish(project, apps.site("hello")).outcome == "SUCCEEDED"
    images = set(images_of(project))

    assert platform.ended(client.suspend(project)).outcome == "SUCCEEDED"
    for path in ("/", "/index.html", "/any/other/path"):
        page = platform.get(project, path)
        assert (page.status_code, page.text) == (suspended_page.STATUS, suspended_page.TEXT)
    (pod,) = platform.objects(APPS, "pods", project)
    assert pod["metadata"]["name"].startswith("suspend-")

    assert platform.ended(client.resume(project)).outcome == "SUCCEEDED"
    assert platform.get(project).text == "hello" and set(images_of(project)) == images

    purged = platform.ended(client.delete(project, purge=True))
    assert purged.outcome == "SUCCEEDED" and not any("Not erased" in line for line in purged.log)
    assert platform.get(project).status_code == 404 and not images_of(project)
    assert not platform.objects(APPS, "pods", project) and not platform.objects(BUILDS, "pods", project)
