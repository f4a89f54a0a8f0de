"""Runs nginx or Traefik with the configuration that docs/proxies.md prints."""

import asyncio
import re
import ssl
from contextlib import ExitStack, asynccontextmanager, suppress

import httpx2

from shiponce.client import Tls
from tests.support.certificates import certificate
from tests.support.daemons import daemon
from tests.support.paths import REPOSITORY
from tests.support.ports import free_port

PAGE = (REPOSITORY / "docs" / "proxies.md").read_text()
# Separates the files of one configuration while they are edited as one text.
NEXT_FILE = "\n# next file\n"


class Proxy:
    """A proxy on one port. The host name 127.0.0.1 leads to Publish, and localhost to the console.

    `edits` maps a text in the documented configuration to its replacement, which is how a test breaks it.
    """

    def __init__(self, folder, replica_addresses, console_address, edits):
        self.folder, self.port = folder, free_port()
        folder.mkdir()
        self.certificate, key = certificate(folder, "proxy")
        self.publish_address, self.console_url = f"127.0.0.1:{self.port}", f"https://localhost:{self.port}"
        self.tls, self.ssl_context = Tls(ca_file=self.certificate), ssl.create_default_context(cafile=self.certificate)
        self._running = ExitStack()

        text = NEXT_FILE.join(re.findall(rf"```{self.language}\n(.*?)```", PAGE, re.DOTALL))
        for old, new in edits.items():
            assert old in text, f"docs/proxies.md no longer has {old!r}"
            text = text.replace(old, new)
        local = {
            "publish.example.com": "127.0.0.1",
            "console.example.com": "localhost",
            "127.0.0.1:7410": console_address,
            "127.0.0.1:7411": replica_addresses[0],
            "127.0.0.1:7413": replica_addresses[1],
            "/etc/ssl/shiponce.crt": self.certificate,
            "/etc/ssl/shiponce.key": key,
            "/etc/traefik": folder,
            "listen 443": f"listen {self.publish_address}",
            '":443"': self.publish_address,
        }
        self._write(*re.sub("|".join(map(re.escape, local)), lambda match: str(local[match[0]]), text).split(NEXT_FILE))

    async def start(self):
        running = daemon(self.folder, *self.command, is_ready=self._is_ready)
        await asyncio.to_thread(self._running.enter_context, running)

    def kill(self):
        self._running.close()

    def requests_to(self, method):
        """How many requests for this RPC or route the proxy has logged."""
        return (self.folder / "access.log").read_text().count(f"/{method} HTTP/")

    def _is_ready(self):
        with suppress(httpx2.TransportError):
            # Traefik answers 404, with a certificate of its own, until it has read its routes.
            return (
                httpx2.get(f"{self.console_url}/healthz", verify=self.ssl_context, trust_env=False).status_code != 404
            )


class Nginx(Proxy):
    language = "nginx"
    command = ("nginx", "-p", ".", "-c", "nginx.conf")

    def _write(self, sites):
        temporary = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        main = "daemon off; master_process off; pid nginx.pid; events { worker_connections 768; }"
        (self.folder / "nginx.conf").write_text(f"{main}\nhttp {{ access_log access.log; {temporary}\n{sites}}}")


class Traefik(Proxy):
    language = "yaml"
    command = ("traefik", "--configFile=traefik.yml")

    def _write(self, static, routes):
        # By default Traefik asks the internet for its newest version.
        additions = "global: {checkNewVersion: false, sendAnonymousUsage: false}\naccessLog: {filePath: access.log}\n"
        (self.folder / "traefik.yml").write_text(static + additions)
        (self.folder / "shiponce.yml").write_text(routes)


@asynccontextmanager
async def slow_link(port, bytes_per_second):
    """Gives a port that leads to `port`, and that takes the client's bytes no faster than this."""

    async def copy(reader, writer, pause_per_byte):
        with suppress(OSError):
            while data := await reader.read(16 << 10):
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(len(data) * pause_per_byte)
        writer.close()

    async def serve(client_reader, client):
        server_reader, server = await asyncio.open_connection("127.0.0.1", port)
        connections.append(
            asyncio.gather(copy(client_reader, server, 1 / bytes_per_second), copy(server_reader, client, 0))
        )

    connections, own_port = [], free_port()
    listener = await asyncio.start_server(serve, "127.0.0.1", own_port)
    try:
        yield own_port
    finally:
        listener.close()
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
