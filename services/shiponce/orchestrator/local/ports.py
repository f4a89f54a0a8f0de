"""The ports that apps listen on. All of this blocks."""

import random
import socket
from collections.abc import Collection
from contextlib import suppress

import psutil

from shiponce.orchestrator.failures import PlatformFailed


class Ports:
    """Holds the UDP port of each one's number, so that another data folder's orchestrator passes it over."""

    def __init__(self, first: int, last: int) -> None:
        self._range = range(first, last + 1)
        self._held: dict[int, socket.socket] = {}

    def take(self, recorded: Collection[int]) -> int:
        for port in random.sample(self._range, len(self._range)):
            if port not in recorded and is_free(port) and self.hold(port):
                return port
        raise PlatformFailed("No port is free for this app. Ask the platform's operator to widen SHIPONCE_APP_PORTS.")

    def hold(self, port: int) -> bool:
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            return False
        self._held[port] = reservation
        return True

    def give_back(self, port: int) -> None:
        if reservation := self._held.pop(port, None):
            reservation.close()

    def close(self) -> None:
        for port in list(self._held):
            self.give_back(port)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def has_visitors(port: int) -> bool:
    """True too where the system will not say."""
    with suppress(psutil.AccessDenied):
        return any(
            each.status in (psutil.CONN_ESTABLISHED, psutil.CONN_SYN_SENT) and each.raddr and each.raddr.port == port
            for each in psutil.net_connections("tcp4")
        )
    return True
