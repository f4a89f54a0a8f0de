"""Allocates the ports that apps listen on. Everything here blocks."""

import random
import socket
from collections.abc import Collection
from contextlib import suppress

import psutil

from shiponce.orchestrator.failures import PlatformFailed


class Ports:
    """Reserves TCP ports for apps.

    The app must bind the TCP port itself, so a reservation binds the UDP port with the same number. An orchestrator
    with another data folder on this machine then skips that port.
    """

    def __init__(self, first: int, last: int) -> None:
        self._range = range(first, last + 1)
        self._reservations: dict[int, socket.socket] = {}

    def allocate(self, recorded: Collection[int]) -> int:
        """Reserves and returns a free port that is not among the `recorded` ones."""
        for port in random.sample(self._range, len(self._range)):
            if port not in recorded and is_free(port) and self.reserve(port):
                return port
        raise PlatformFailed("No port is free for this app. Ask the platform's operator to widen SHIPONCE_APP_PORTS.")

    def reserve(self, port: int) -> bool:
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            return False
        self._reservations[port] = reservation
        return True

    def release(self, port: int) -> None:
        if reservation := self._reservations.pop(port, None):
            reservation.close()

    def close(self) -> None:
        for port in list(self._reservations):
            self.release(port)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def has_connections(port: int) -> bool:
    """Returns whether any connection to this port is open. If the system denies access, it assumes that one is."""
    with suppress(psutil.AccessDenied):
        return any(
            each.status in (psutil.CONN_ESTABLISHED, psutil.CONN_SYN_SENT) and each.raddr and each.raddr.port == port
            for each in psutil.net_connections("tcp4")
        )
    return True
