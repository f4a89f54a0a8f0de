"""The network between two parts: a TCP proxy that can be cut or stalled, and can catch one database statement."""

import asyncio
from dataclasses import dataclass, field

from tests.support.ports import free_address

# PostgreSQL's messages. A statement is sent as Bind, Execute and Sync, and it is the Sync that commits it.
BIND, SYNC, FLUSH, READY = b"B", b"S\0\0\0\4", b"H\0\0\0\4", b"Z\0\0\0\5I"


class End(asyncio.Protocol):
    """One side of a connection. What it receives goes to `handle`, which is at first the other side's socket."""

    def __init__(self, link, peer=None):
        self.link, self.peer, self.transport = link, peer, None
        self.handle = self.forward
        self.is_server, self.owes_reply = bool(peer), False

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)
        if not self.is_server:
            self.handle = self.inspect
            self._early = []
            self._connecting = asyncio.ensure_future(self._connect())

    async def _connect(self):
        try:
            host, port = self.link.target.split(":")
            loop = asyncio.get_running_loop()
            _, server = await loop.create_connection(lambda: End(self.link, self), host, int(port))
        except OSError:
            return self.transport.abort()
        self.peer = server
        if self.transport.is_closing():
            return server.transport.abort()
        return self.data_received(b"".join(self._early))

    def data_received(self, data):
        self.owes_reply = False
        if not self.peer:
            self._early.append(data)
        elif self.link.stalled is not None and self is not self.link.spared:
            self.link.stalled.append((self, data))
        else:
            self.handle(data)

    def forward(self, data):
        if self.peer:
            self.peer.send(data)

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)
            self.owes_reply = self.is_server and bool(data)

    def inspect(self, data):
        if data.startswith(BIND) and data.endswith(SYNC):
            for marker, caught in self.link.traps:
                if marker in data and not caught.done():
                    caught.set_result(Statement(self, self.peer, data))
                    return
        self.forward(data)

    def connection_lost(self, _):
        self.link.ends.discard(self)
        if self.peer:
            self.peer.transport.close()


@dataclass
class Statement:
    """A statement that a replica has sent, and that PostgreSQL has not been given yet."""

    client: End
    server: End
    data: bytes
    answered: asyncio.Event = field(default_factory=asyncio.Event)

    def cut_off_sender(self):
        """The statement can still be delivered, as one that is late in the network would be."""
        self.client.peer = None
        self.client.transport.abort()

    def deliver(self):
        self.server.send(self.data)

    async def commit_unheard(self):
        """True if PostgreSQL finished the statement. Its sender never hears."""
        return await self._cut_after(self.data, lambda reply: reply.endswith(READY))

    async def cut_inside_transaction(self):
        """True if PostgreSQL ran the statement. It is never told to commit."""
        return await self._cut_after(self.data.removesuffix(SYNC) + FLUSH, bool)

    async def _cut_after(self, request, is_complete):
        self.server.handle = lambda reply: is_complete(reply) and self.answered.set()
        self.server.send(request)
        while not self.answered.is_set() and not self.server.transport.is_closing():
            await asyncio.wait([waiting := asyncio.ensure_future(self.answered.wait())], timeout=0.1)
            waiting.cancel()
        self.server.transport.abort()
        return self.answered.is_set()


class Link:
    def __init__(self, target):
        self.target, self.address = target, free_address()
        self.ends, self.traps = set(), []
        self.stalled = self.spared = None

    async def open(self):
        host, port = self.address.split(":")
        self._server = await asyncio.get_running_loop().create_server(lambda: End(self), host, int(port))
        return self

    def close(self):
        self._server.close()
        self.cut()

    def cut(self):
        """Resets every connection. New ones work."""
        for end in list(self.ends):
            end.transport.abort()

    def stall(self, sparing=None):
        """Nothing passes either way, but for the reply to one caught statement. Nobody is told."""
        self.stalled, self.spared = [], sparing and sparing.server

    def is_quiet(self):
        """True if the server has answered all that it was sent."""
        return not any(end.owes_reply for end in self.ends)

    def resume(self):
        held, self.stalled = self.stalled, None
        for end, data in held:
            end.handle(data)

    def catch(self, marker):
        """A future for the next statement whose arguments hold these bytes."""
        caught = asyncio.get_running_loop().create_future()
        self.traps.append(trap := (marker, caught))
        caught.add_done_callback(lambda _: self.traps.remove(trap))
        return caught
