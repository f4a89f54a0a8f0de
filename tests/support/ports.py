"""Ports for servers that tests start. Outgoing connections take those from 32768 up."""

import errno
import random
import socket

_held = []
_random = random.SystemRandom()


def free_port():
    """A TCP port that is free, and reserved against other test runs.

    The reservation is the UDP port of the same number, which the kernel frees when this process ends.
    """
    while True:
        port = _random.randrange(10_000, 32_768)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError as error:
            reservation.close()
            if error.errno != errno.EADDRINUSE:
                raise
            continue
        _held.append(reservation)
        if len(_held) > 200:  # Far more than are in use at once, and far below the limit on open files.
            _held.pop(0).close()
        return port


def free_tcp_and_udp_port():
    """Returns the port and its UDP socket, for a server that listens with both protocols."""
    port = free_port()
    return port, _held.pop()


def free_address():
    return f"127.0.0.1:{free_port()}"
