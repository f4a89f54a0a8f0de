"""Pebble, an ACME authority for tests. It really validates challenges, and finds hosts through a test's DNS server."""

import http.client
import json
import os
import re
import socket
import ssl
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shiponce.client.connection import split_address
from tests.support.certificates import certificate
from tests.support.daemons import daemon
from tests.support.ports import free_address, free_port
from tests.support.waiting import until


@dataclass(frozen=True)
class Pebble:
    """`settings` are for the orchestrator, by their names in lower case. `root_file` is what visitors must trust."""

    settings: dict[str, str]
    root_file: Path
    log: Path

    def connect(self, host):
        return connect(self.settings["gateway_https_address"], host, self.root_file)

    def get(self, host, path="/", **headers):
        return get(self.settings["gateway_https_address"], host, self.root_file, path, **headers)

    def validated_hosts(self):
        """The hosts of all the challenges that it was asked to validate, whether it then could or not."""
        return set(re.findall(r'Pulled a task from the Tasks queue.*?Value:"(.*?)"', self.log.read_text()))

    def orders(self):
        return self.log.read_text().count("Added order ")


@contextmanager
def pebble(folder, dns_server, gateway_address=None, valid_seconds=90 * 86400, reaches=("http", "https")):
    """Runs an authority until the block ends. Add an A record for each host, such as `*.localhost`, to `dns_server`.

    It looks for challenges on the gateway's ports that are named in `reaches`, and on an unused port for the other.
    """
    folder = folder / "pebble"
    folder.mkdir()
    gateway = {"http": gateway_address or free_address(), "https": free_address()}
    ports = {name: split_address(gateway[name])[1] if name in reaches else free_port() for name in gateway}
    address, management = free_address(), free_address()
    own_certificate, own_key = certificate(folder, "directory")
    configuration = {
        "listenAddress": address,
        "managementListenAddress": management,
        "certificate": str(own_certificate),
        "privateKey": str(own_key),
        "httpPort": ports["http"],
        "tlsPort": ports["https"],
        "ocspResponderURL": "",
        "certificateValidityPeriod": valid_seconds,
    }
    (folder / "config.json").write_text(json.dumps({"pebble": configuration}))
    # These turn off its random delays, refusals and reuse of earlier validations.
    environment = os.environ | {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}

    def fetch(server, path):
        with suppress(OSError):
            return get(server, "localhost", own_certificate, path).text

    arguments = ("-config", "config.json", "-dnsserver", dns_server.address)
    with daemon(folder, "pebble", *arguments, is_ready=lambda: fetch(address, "/dir"), env=environment):
        (folder / "root.crt").write_text(until(lambda: fetch(management, "/roots/0")))
        settings = {
            "acme_email": "operator@example.test",
            "acme_directory": f"https://{address}/dir",
            "acme_ca_file": str(own_certificate),
            "gateway_address": gateway["http"],
            "gateway_https_address": gateway["https"],
        }
        yield Pebble(settings, folder / "root.crt", folder / "pebble.log")


def connect(address, host, root_file):
    """An HTTPS connection to `address`, whose certificate must be for `host`. No DNS server is asked."""
    context = ssl.create_default_context(cafile=root_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPSConnection(host, split_address(address)[1], timeout=60, context=context)
    connection._create_connection = lambda _, *options: socket.create_connection(split_address(address), *options)
    return connection


def get(address, host, root_file, path="/", **headers):
    """The response also has `text`, and the `certificate` with which it was served."""
    with closing(connect(address, host, root_file)) as connection:
        connection.request("GET", path, headers=headers)
        served_with = connection.sock.getpeercert()
        response = connection.getresponse()
        response.text, response.certificate = response.read().decode(), served_with
        return response
