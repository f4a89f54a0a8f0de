"""The first process of a network. It sets the network up, and then relays connections until its input ends.

Its input is one line, the spec as JSON. A server's holder also has two arguments: the file descriptor of the socket to
which the gateway connects, and the instance's folder. It prints its process id once it is ready.
"""

import ctypes
import fcntl
import json
import os
import resource
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.local.network import spec as specs
from shiponce.orchestrator.local.network.app_port import AppPort
from shiponce.orchestrator.local.network.relay import DnsRelay, FixedTarget, Loop, TcpRelay
from shiponce.orchestrator.local.network.spec import NetworkSpec

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1  # See netdevice(7).
_CAPABILITY_VERSION = 0x20080522  # See capset(2).


def main() -> None:
    spec = NetworkSpec.from_fields(json.loads(sys.stdin.readline()))
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    # This setting belongs to the new namespace alone. It lets an app without capabilities listen on port 80.
    with suppress(OSError):  # In a container, /proc/sys may be read-only. Only the low ports are then lost.
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    if spec.firewall and subprocess.run([spec.programs["nft"], "-f", "-"], input=spec.firewall.encode()).returncode:
        sys.exit("nft could not load the firewall's rules.")

    _bring_loopback_up()
    loop = Loop()
    for resolver in spec.resolvers:
        # /etc/resolv.conf names this address, which inside the namespace is no longer the host's.
        upstream = (specs.for_family_of(resolver, specs.DNS_ADDRESSES), specs.DNS_PORT)
        DnsRelay(loop, _bound(resolver, socket.SOCK_DGRAM), upstream)
        (listener := _bound(resolver, socket.SOCK_STREAM)).listen()
        TcpRelay(loop, listener, FixedTarget(upstream))
    if spec.inbound:
        ignored_ports = {*spec.host_ports, *([specs.DNS_PORT] if spec.resolvers else [])}
        os.chdir(sys.argv[2])  # The folder then stays writable if the data folder is moved.
        TcpRelay(loop, socket.socket(fileno=int(sys.argv[1])), AppPort(spec.inbound, ignored_ports, Path()))
    _drop_capabilities()
    print(os.getpid(), flush=True)
    loop.run_until_readable(sys.stdin.fileno())


def _bring_loopback_up() -> None:
    """pasta does this too, but later. A socket that is bound before then answers from the wrong address."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _drop_capabilities() -> None:
    """The relay needs none, and pasta may not open the namespace of a process that has more of them than it has."""
    header, no_capabilities = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, no_capabilities):
        sys.exit(f"Capabilities could not be dropped: {os.strerror(ctypes.get_errno())}")


def _bound(address: str, kind: socket.SocketKind) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    bound.bind((address, specs.DNS_PORT))
    return bound


if __name__ == "__main__":
    main()
