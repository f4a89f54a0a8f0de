import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from shiponce.dev.postgres import Postgres
from tests.support.ports import free_port
from tests.support.waiting import until


@contextmanager
def visitors(stack, count=3):
    """Loads the shop without pause or retry. Gives each visitor's pages; any failed request fails the test."""
    done = threading.Event()
    seen = [[] for _ in range(count)]

    def visit(pages):
        while not done.is_set():
            pages.append(stack.get("shop").raise_for_status().text)

    with ThreadPoolExecutor(count) as threads:
        visits = [threads.submit(visit, pages) for pages in seen]
        try:
            until(lambda: all(seen))
            yield seen
        finally:
            done.set()
            for each in visits:
                each.result()


def publish(stack, folder):
    result = stack.cli("publish", folder, project="shop")
    assert result.returncode == 0, result.stdout + result.stderr


def test_twenty_republishes_under_load_lose_no_request(stack, site):
    publish(stack, site("0"))
    with visitors(stack) as seen, stack.client() as client:
        for version in map(str, range(1, 21)):
            assert client.follow(client.publish("shop", site(version))).succeeded
            assert stack.get("shop").text == version
            until(lambda version=version: all(pages[-1] == version for pages in seen))
    for pages in seen:
        versions = list(map(int, pages))
        assert versions == sorted(versions)
        assert set(versions) == set(range(21))


def test_a_failed_build_leaves_the_old_site_up(stack, site):
    publish(stack, site("good"))
    with visitors(stack) as seen:
        failed = stack.cli("publish", site("bad", build="echo no such module; exit 3"), project="shop")
    assert failed.returncode != 0
    assert "no such module" in failed.stdout + failed.stderr
    assert {page for pages in seen for page in pages} == {stack.get("shop").text} == {"good"}


def test_a_restart_or_crash_of_either_service_costs_no_request(stack, site):
    publish(stack, site("before"))
    with visitors(stack) as seen:
        for service in stack.services:
            for end in (service.stop, service.kill):
                end()
                assert stack.get("shop").text == "before"
                service.start()
        publish(stack, site("after"))
        until(lambda: all(pages[-1] == "after" for pages in seen))
    assert {page for pages in seen for page in pages} == {"before", "after"}


def test_a_database_crash_and_a_frozen_replica_cost_no_request(make_stack, site, tmp_path):
    stack = make_stack(Postgres(tmp_path / "data", free_port()), replicas=2)
    publish(stack, site("before"))
    frozen, other = stack.replicas
    with visitors(stack) as seen, stack.client(other) as client:
        frozen.freeze()
        stack.database.kill()
        assert stack.get("shop").text == "before"
        stack.database.start()
        assert client.follow(client.publish("shop", site("after"))).succeeded
        frozen.thaw()
        until(lambda: all(pages[-1] == "after" for pages in seen))
    assert {page for pages in seen for page in pages} == {"before", "after"}
