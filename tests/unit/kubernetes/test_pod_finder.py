from shiponce.orchestrator.kubernetes import pod_finder
from shiponce.orchestrator.kubernetes.api import Change
from shiponce.orchestrator.kubernetes.pod_finder import PodFinder


def pod(name, work="work", **more):
    return {"metadata": {"name": name, "labels": {"shiponce/work": work}, **more}}


class Pods:
    """Stands in for a namespace, and counts the lists that would make the API server look at every pod."""

    def __init__(self, *pods):
        self.pods, self.full_lists = list(pods), 0

    async def list(self, kind, labels, name=""):
        self.full_lists += not name
        matching = [each for each in self.pods if each["metadata"]["labels"] == labels]
        return [each for each in matching if name in ("", each["metadata"]["name"])]


async def test_pods_that_a_watch_has_reported_are_read_by_name():
    finder, namespace = PodFinder(), Pods(pod("a"), pod("b", "other"))
    assert await finder.find(namespace, "work", expected=0) == []
    for each in namespace.pods:
        finder.notice(Change(each["metadata"], is_deleted=False))
    assert await finder.find(namespace, "work", expected=1) == [pod("a")]
    assert namespace.full_lists == 0


async def test_a_pod_that_no_watch_reported_is_listed_once():
    finder, namespace = PodFinder(), Pods(pod("old", deletionTimestamp="now"), pod("new"))
    finder.notice(Change(pod("old")["metadata"], is_deleted=False))
    for _ in range(2):
        assert pod("new") in await finder.find(namespace, "work", expected=1)
    assert namespace.full_lists == 1


async def test_only_the_latest_work_is_remembered(monkeypatch):
    monkeypatch.setattr(pod_finder, "_REMEMBERED_WORK", 2)
    finder, namespace = PodFinder(), Pods(*(pod(name, name) for name in "abc"))
    for each in namespace.pods:
        finder.notice(Change(each["metadata"], is_deleted=False))
    assert [len(await finder.find(namespace, work, expected=0)) for work in "abc"] == [0, 1, 1]
