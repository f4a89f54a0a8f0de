"""Loads the apps through the gateway. A visitor never retries."""

import http.client
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tests.chaos.history import Visit

VISITORS = 2
PAUSE_SECONDS = 0.004


def visit(connection, slug):
    began = time.time()
    try:
        connection.request("GET", "/", headers={"Host": f"{slug}.localhost"})
        response = connection.getresponse()
        status, page = response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        status, page = 0, repr(error)
    return Visit(slug, began, time.time(), status, page)


@contextmanager
def visiting(address, slugs, visits):
    """Each visitor ends with one more round of all slugs, which shows what is served once everything is over."""
    leave = threading.Event()

    def browse(order):
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            for slug in itertools.takewhile(lambda _: not leave.wait(PAUSE_SECONDS), itertools.cycle(order)):
                visits.append(visit(connection, slug))
            visits.extend([visit(connection, slug) for slug in order])

    with ThreadPoolExecutor(VISITORS) as threads:
        visitors = [threads.submit(browse, slugs[:: (-1) ** n]) for n in range(VISITORS)]
        try:
            yield
        finally:
            leave.set()
    for visitor in visitors:
        visitor.result()
