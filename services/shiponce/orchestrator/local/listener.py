"""The gateway's listening sockets, which the orchestrator opens and Caddy inherits.

Caddy loses requests when it stops or reloads: those on connections that wait to be accepted, and those that arrive just
as it closes a kept-alive connection. An old gateway is therefore stopped only once it has no connections. Until then
both gateways listen on one address, through SO_REUSEPORT, and the kernel is told to give every new connection to the
new one.
"""

import ctypes
import socket
import struct
import sys
from contextlib import suppress

import psutil

from shiponce.problems import SetupError

Address = tuple[str, int]

CAN_HAND_OVER = sys.platform == "linux"
_SO_ATTACH_REUSEPORT_CBPF = 51
_BPF_RETURN_CONSTANT = 0x06
_BACKLOG = 65535  # The kernel lowers this to its own limit.


def bind(address: Address, is_shared: bool, setting: str) -> socket.socket:
    """Returns a socket that does not listen yet. It `is_shared` if an old gateway of this folder has the same port."""
    host, port = address
    # Like Caddy, this takes any wildcard to mean both IPv4 and IPv6. Only sockets of one kind can share connections.
    is_dual_stack = host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6()
    listener = socket.socket(socket.AF_INET6 if is_dual_stack or ":" in host else socket.AF_INET)
    try:
        if is_dual_stack:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        # Without this option the bind fails if the port is taken, so two data folders never split one port's requests.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, is_shared)
        listener.bind(("::" if is_dual_stack else host, port))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    except OSError as error:
        listener.close()
        cure = "Stop what is using that address"
        if isinstance(error, PermissionError):
            cure = "Give the orchestrator CAP_NET_BIND_SERVICE, as its systemd unit does"
        raise SetupError(
            f"The gateway cannot listen on {host}:{port}: {error.strerror}. {cure}, or change {setting}."
        ) from error
    return listener


def reachable(address: Address) -> Address:
    """Returns where this machine reaches a socket that listens on `address`."""
    host, port = address
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port


def can_take_over(old: psutil.Process, listeners: list[socket.socket]) -> bool:
    """Returns whether these bound sockets can listen beside an old gateway, and get all of its new connections.

    The first must be on one of its addresses. Each of the others may also be on a port that it does not use.
    """
    old_addresses, addresses = addresses_of(old), [each.getsockname()[:2] for each in listeners]
    old_ports = {port for _, port in old_addresses}
    overlapping = {address for address in addresses if address[1] in old_ports}
    return CAN_HAND_OVER and {addresses[0], *overlapping} <= old_addresses


def listen(listener: socket.socket) -> None:
    """Starts to listen, and takes all new connections from the one older socket on this address, if there is one."""
    listener.listen(_BACKLOG)
    if CAN_HAND_OVER:
        # The kernel numbers an address's sockets from 0, in the order in which they began to listen, and this program
        # picks number 1. While there is only one socket, the kernel ignores the program. See socket(7).
        program = ctypes.create_string_buffer(struct.pack("HBBI", _BPF_RETURN_CONSTANT, 0, 0, 1))
        option = struct.pack("HP", 1, ctypes.addressof(program))
        listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, option)


def addresses_of(process: psutil.Process) -> set[Address]:
    """Returns the addresses on which a process listens."""
    with suppress(psutil.NoSuchProcess):
        sockets = process.net_connections("tcp")
        return {(each.laddr.ip, each.laddr.port) for each in sockets if each.status == psutil.CONN_LISTEN}
    return set()


def has_connections(process: psutil.Process) -> bool:
    """Only connections that it has accepted count. It may keep one to a certificate authority open for long."""
    with suppress(psutil.NoSuchProcess):
        sockets = process.net_connections("tcp")
        ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        return any(each.status != psutil.CONN_LISTEN and each.laddr.port in ports for each in sockets)
    return False
