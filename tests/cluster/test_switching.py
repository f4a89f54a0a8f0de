"""Traffic moves from one release to the next without losing a request. No client here retries."""

import http.client
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tests.cluster import apps
from tests.cluster.network import INGRESS
from tests.cluster.platform import APPS, PATIENCE
from tests.support.load import constant_load
from tests.support.waiting import until


@contextmanager
def request_in_flight(slug, page):
    """Begins a request that its server finishes only after SIGTERM, and checks after the block that it did."""
    with closing(http.client.HTTPConnection(INGRESS, timeout=PATIENCE)) as connection:
        connection.request("GET", "/hold", headers={"Host": f"{slug}.localhost"})
        response = connection.getresponse()
        assert response.readline() == f"{page} began\n".encode()
        yield
        assert response.read() == f"{page} finished\n".encode()


@contextmanager
def visitors_of_either(platform, old, new):
    """Counts the answers of visitors who go to the new slug only once the old one is not found."""
    done = threading.Event()

    def visit():
        answers = Counter()
        while not done.is_set():
            slug, response = old, platform.get(old)
            if response.status_code == 404:
                slug, response = new, platform.get(new)
            answers[slug, response.status_code] += 1
        return answers

    total = Counter()
    with ThreadPoolExecutor(3) as threads:
        visitors = [threads.submit(visit) for _ in range(3)]
        try:
            yield total
        finally:
            done.set()
    for visitor in visitors:
        total.update(visitor.result())


def test_a_republish_a_failed_one_a_rollback_and_a_rename_lose_no_request(platform, project):
    client = platform.client

    def serves_only(slug, page):
        """Waits until every earlier release's pod has gone, since its end could lose requests too."""
        until(lambda: len(platform.objects(APPS, "pods", project)) == 1, PATIENCE, interval=1)
        return platform.get(slug).text == page

    assert platform.publish(project, apps.server("one")).outcome == "SUCCEEDED"
    with constant_load(INGRESS, project, kept_alive=2, reconnecting=2) as load:
        with request_in_flight(project, "one"):
            assert platform.publish(project, apps.server("two")).outcome == "SUCCEEDED"
            assert platform.get(project).text == "two"
        assert serves_only(project, "two")

        assert platform.publish(project, apps.server("broken")).outcome == "UNHEALTHY"
        assert serves_only(project, "two")

        with request_in_flight(project, "two"):
            assert platform.ended(client.rollback(project)).outcome == "SUCCEEDED"
            assert platform.get(project).text == "one"
        assert serves_only(project, "one")
        load.let_run()
    print(load.outcomes)
    assert load.outcomes.keys() == {"one", "two"}

    renamed = f"{project}-renamed"
    with visitors_of_either(platform, project, renamed) as answers, request_in_flight(project, "one"):
        assert platform.ended(client.rename(project, renamed)).outcome == "SUCCEEDED"
        assert platform.get(renamed).text == "one"
        assert serves_only(renamed, "one")
    print(answers)
    assert answers.keys() == {(project, 200), (renamed, 200)}
    assert platform.get(project).status_code == 404
