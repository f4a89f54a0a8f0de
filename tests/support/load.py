"""Constant load on one page of the gateway, from clients that never retry."""

import http.client
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tests.support.waiting import until


class Load:
    """Counts the outcomes of requests: each is a page's text, a status other than 200, or an error."""

    def __init__(self, connect, host):
        self._connect, self._host = connect, host
        self._counters = []
        self.done = threading.Event()

    @property
    def outcomes(self):
        return sum((Counter(dict(each)) for each in self._counters), Counter())

    def let_run(self, requests=20):
        """Returns once every client has made this many more requests."""
        goals = [(each, sum(dict(each).values()) + requests) for each in self._counters]
        until(lambda: all(sum(dict(each).values()) >= goal for each, goal in goals))

    def add_client(self, threads, keeps_alive):
        self._counters.append(Counter())
        return threads.submit(self._visit, self._counters[-1], keeps_alive)

    def _visit(self, counter, keeps_alive):
        with closing(self._connect()) as connection:
            while not self.done.is_set():
                try:
                    connection.request("GET", "/", headers={"Host": self._host})
                    response = connection.getresponse()
                    page = response.read().decode()
                    counter[page if response.status == 200 else response.status] += 1
                except (OSError, http.client.HTTPException) as error:
                    counter[repr(error)] += 1
                    connection.close()
                if not keeps_alive:
                    connection.close()


@contextmanager
def constant_load(address, slug=None, kept_alive=3, reconnecting=3, host=None, connect=None):
    load = Load(connect or (lambda: http.client.HTTPConnection(address, timeout=60)), host or f"{slug}.localhost")
    with ThreadPoolExecutor(kept_alive + reconnecting) as threads:
        clients = [load.add_client(threads, number < kept_alive) for number in range(kept_alive + reconnecting)]
        try:
            load.let_run()
            yield load
        finally:
            load.done.set()
        for client in clients:
            client.result()
