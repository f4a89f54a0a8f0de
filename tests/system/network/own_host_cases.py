"""Tests that use private addresses and a resolver on loopback. Only test_own_host.py runs them."""

import socket
import socketserver
import threading
from contextlib import ExitStack

import psutil
import pytest

from shiponce.orchestrator.network_settings import Destination
from shiponce.orchestrator.server import running

MAIN, PUBLIC = "198.51.100.7", ["203.0.113.9", "2001:db8::9"]


@pytest.fixture(autouse=True)
def only_on_the_stand_in():
    assert set(psutil.net_if_addrs()) == {"lo", "main", "other"}


def answer(query):
    """Answers with a public address. For a name that starts with `long`, UDP only says to ask again over TCP."""
    question = query[12 : query.index(b"\0", 12) + 5]
    record = b"\xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04" + socket.inet_aton(PUBLIC[0])
    return query[:2] + b"\x81\x80\0\x01\0\x01\0\0\0\0" + question + record


class OverUdp(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        reply = query[:2] + b"\x83\x80" + query[4:] if b"long" in query else answer(query)
        sender.sendto(reply, self.client_address)


class OverTcp(socketserver.StreamRequestHandler):
    def handle(self):
        reply = answer(self.rfile.read(int.from_bytes(self.rfile.read(2))))
        self.wfile.write(len(reply).to_bytes(2) + reply)


@pytest.fixture(scope="module")
def resolver():
    with ExitStack() as on_exit:
        for kind, handler in ((socketserver.UDPServer, OverUdp), (socketserver.TCPServer, OverTcp)):
            server = on_exit.enter_context(kind(("127.0.0.53", 53), handler))
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            on_exit.callback(server.shutdown)
        yield


@pytest.mark.parametrize("mode", ["isolated", "strict"])
async def test_what_can_be_reached(settings, caller, app, get, listener, reaches, resolver, mode):
    port, other_port, metrics = listener("0.0.0.0"), listener("0.0.0.0"), listener("0.0.0.0")
    listener("::", port)
    opened = listener()
    settings.network, settings.host_ports, settings.service_addresses = mode, [opened], f"0.0.0.0:{metrics}"
    if mode == "strict":
        settings.allowed_networks = [Destination("10.9.0.2/32", port), Destination("192.168.9.0/24")]

    always = [str(opened), *(f"{host}:{port}" for host in [*PUBLIC, "10.9.0.2", "192.168.9.1"])]
    unless_strict = [f"{host}:{port}" for host in (MAIN, "10.9.0.1", "169.254.9.1", "fd09::1", "::ffff:10.9.0.1")]
    unless_strict.append(f"10.9.0.2:{other_port}")
    never = [f"{host}:{port}" for host in ("127.0.0.1", "::1", "0.0.0.0", "169.254.73.2", "169.254.73.53")]
    never += [f"{host}:{metrics}" for host in (MAIN, "192.168.9.1")]
    everything, expected = [*always, *unless_strict, *never], always if mode == "strict" else always + unless_strict
    async with running(settings):
        source = await app("0.0.0.0:80", port=80, build=f"python3 probe.py reach {' '.join(everything)}")
        build = await caller.build(1, source).until()
        assert f"reached [{' '.join(expected)}]" in build.lines
        assert (await caller.release(1, build.last.artifact).until()).last.url
        assert await reaches(*everything) == expected
        for name in ("short.example", "long.example"):
            assert (await get(f"/resolve/{name}")).text == PUBLIC[0]
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((MAIN, 80))
