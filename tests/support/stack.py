"""The whole product as real processes: a database, the orchestrator with its gateway, and Publish replicas."""

import os
import secrets
import signal
import subprocess

import httpx2

from shiponce.client import Client
from shiponce.dev import service
from shiponce.orchestrator.local import shut_down
from tests.support.ports import free_address


class Service(service.Service):
    """`start`, `stop` (SIGTERM) and `kill` wait for their effect. A restart keeps the address and `environment`."""

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def restart(self):
        self.stop()
        self.start()


class Stack:
    """Use it in a `with`, or through the `stack` and `make_stack` fixtures.

    `database` is a URL, or a `Postgres` that is not started yet, which the stack then runs, and which a test may kill,
    freeze and start again. `settings` go to every process: `heartbeat_seconds=1` sets SHIPONCE_HEARTBEAT_SECONDS.
    """

    def __init__(self, folder, database, replicas=1, **settings):
        self.data_dir = folder / "data"
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.database = None if isinstance(database, str) else database
        self.database_url = database if isinstance(database, str) else None
        self.settings = {
            "data_dir": self.data_dir,
            "token": secrets.token_hex(16),
            "orchestrator_token": secrets.token_hex(16),
            "secret_key": secrets.token_hex(32),
            "orchestrator_address": free_address(),
            "gateway_address": free_address(),
            "sandbox": "auto",
            **settings,
        }
        self.token = self.settings["token"]
        self.gateway_address = self.settings["gateway_address"]
        self.services = []
        self.replicas = []
        self._replica_count = replicas
        self._http = httpx2.Client(trust_env=False, timeout=60)

    def __enter__(self):
        try:
            if self.database:
                self.database.start()
                self.database_url = self.database.url()
            self.settings["database_url"] = self.database_url
            self.orchestrator = self.add("orchestrator", self.settings["orchestrator_address"])
            for _ in range(self._replica_count):
                self.replicas.append(self.add("publish"))
            for each in self.services:
                each.launch()
            for each in self.services:
                each.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for each in reversed(self.services):
            each.kill()
        shut_down(self.data_dir)
        if self.database:
            self.database.stop()
        self._http.close()
        # pytest shows what a test printed only if it failed.
        for log in sorted(self.data_dir.glob("logs/*.log")):
            print(f"--- the end of {log}", *log.read_text(errors="replace").splitlines()[-60:], sep="\n")

    def add(self, role, address=None, is_ready=service.is_healthy, **settings):
        """Another `shiponce serve <role>`, not started yet, that ends with the stack."""
        log = self.data_dir / "logs" / f"{role}-{sum(each.role == role for each in self.services) + 1}.log"
        self.services.append(Service(role, address or free_address(), self.environment(**settings), log, is_ready))
        return self.services[-1]

    @property
    def address(self):
        """Every replica, as SHIPONCE_PUBLISH_ADDRESS lists them."""
        return ",".join(replica.address for replica in self.replicas)

    def environment(self, **settings):
        return environment(**{"publish_address": self.address, **self.settings, **settings})

    def client(self, replica=None):
        """A blocking client of one replica, or of all."""
        return Client(replica.address if replica else self.address, token=self.token)

    def cli(self, *arguments, cwd=None, **settings):
        return cli(*arguments, env=self.environment(**settings), cwd=cwd)

    def get(self, slug, path="/"):
        """A page of an app, through the gateway, on a connection that is kept alive."""
        host = f"{slug}.{self.settings.get('app_domain', 'localhost')}"
        return self._http.get(f"http://{self.gateway_address}{path}", headers={"Host": host})


def environment(**settings):
    return {**os.environ, **{f"SHIPONCE_{name.upper()}": str(value) for name, value in settings.items()}}


def cli(*arguments, env, cwd=None):
    """Runs `shiponce …` to its end."""
    command = [*service.SHIPONCE, *map(str, arguments)]
    return subprocess.run(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
