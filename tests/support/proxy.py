"""TCP proxies that cut their connections when a test says so."""

import asyncio
import contextlib
from urllib.parse import urlsplit

from tests.support.ports import free_port


class DatabaseProxy:
    def __init__(self, database_url):
        parts = urlsplit(database_url)
        self._target, self._port = (parts.hostname, parts.port), free_port()
        self.url = database_url.replace(f":{parts.port}/", f":{self._port}/")
        self.down = False
        self.replies_lost = 0
        self._marker = None
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self._port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.go_down()

    def go_down(self):
        """Until `down` is set to False again."""
        self.down = True
        for writer in self._writers:
            writer.transport.abort()

    def lose_reply_to(self, *markers):
        """The next statement whose arguments hold these bytes commits, but its caller is cut off."""
        self._marker = markers

    async def _serve(self, client_reader, client):
        if self.down:
            return client.transport.abort()
        server_reader, server = await asyncio.open_connection(*self._target)
        self._writers |= {client, server}
        if self.down:  # It went down while this connection was being opened.
            self.go_down()
        doomed = False

        async def requests():
            nonlocal doomed
            while data := await client_reader.read(1 << 20):
                if self._marker and b"SELECT" not in data and all(marker in data for marker in self._marker):
                    self._marker, doomed = None, True
                server.write(data)

        async def replies():
            while data := await server_reader.read(1 << 20):
                if not doomed:
                    client.write(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # ready for the next query, so this one has committed
                    self.replies_lost += 1
                    return

        pumps = [asyncio.create_task(requests()), asyncio.create_task(replies())]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._writers -= {client, server}
            client.transport.abort()
            server.transport.abort()
            for pump in pumps:
                pump.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.gather(*pumps, return_exceptions=True)
        return None


@contextlib.asynccontextmanager
async def proxy_to(address):
    """Gives an address, and a function that cuts every connection made to it so far."""
    writers = []

    def cut():
        while writers:
            writers.pop().transport.abort()

    async def pump(reader, writer):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def serve(client_reader, client):
        server_reader, server = await asyncio.open_connection(*address.split(":"))
        writers.extend([client, server])
        await asyncio.gather(pump(client_reader, server), pump(server_reader, client))

    async with await asyncio.start_server(serve, "127.0.0.1", port := free_port()):
        try:
            yield f"127.0.0.1:{port}", cut
        finally:
            cut()
