"""Limits the connections that the console holds, so that it always has files left to serve them with."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from shiponce import open_files

_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: text/plain\r\nRetry-After: 1\r\n\r\n"
    b"The console holds as many connections as its limit on open files allows. Try again shortly.\n"
)


class LimitedHttpProtocol(H11Protocol):
    """Refuses a connection past the limit as soon as it opens.

    uvicorn's own `limit_concurrency` waits for a request first, so it does not limit connections that send none.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > open_files.max_connections():
            # A connection that is closing must not count against those that open meanwhile.
            self.connections.discard(self)
            transport.write(_REFUSAL)
            transport.close()
