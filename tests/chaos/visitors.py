"""Loads the apps through the gateway. A visitor never retries."""

import http.client
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tests.chaos.history import Visit

VISITORS = 2
PAUSE_SECONDS = 0.006
# A slug with no app is tried on only one lap in so many.
UNUSED_LAPS = 5


def visit(connection, slug):
    began = time.time()
    try:
        connection.request("GET", "/", headers={"Host": slug if "." in slug else f"{slug}.localhost"})
        response = connection.getresponse()
        status, page = response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        status, page = 0, repr(error)
    return Visit(slug, began, time.time(), status, page)


@contextmanager
def visiting(address, slugs, visits, routes=tuple, route_visits=None):
    """Each visitor ends with one more round of all slugs, which shows what is served once everything is over.

    `routes` returns the previews' names and the domains to visit on each lap.
    """
    leave = threading.Event()

    def browse(order):
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            unused = set()
            for lap in itertools.takewhile(lambda _: not leave.is_set(), itertools.count()):
                for slug in (slug for slug in order if slug not in unused or lap % UNUSED_LAPS == 0):
                    visits.append(seen := visit(connection, slug))
                    (unused.add if seen.status == 404 else unused.discard)(slug)
                    leave.wait(PAUSE_SECONDS)
                for name in routes():
                    route_visits.append(visit(connection, name))
                    leave.wait(PAUSE_SECONDS)
            visits.extend([visit(connection, slug) for slug in order])

    with ThreadPoolExecutor(VISITORS) as threads:
        visitors = [threads.submit(browse, slugs[:: (-1) ** n]) for n in range(VISITORS)]
        try:
            yield
        finally:
            leave.set()
    for visitor in visitors:
        visitor.result()
