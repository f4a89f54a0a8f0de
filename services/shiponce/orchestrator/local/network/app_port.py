"""Finds the port on which a server listens in its own network, and records it in the instance's folder."""

import json
import socket
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiponce.orchestrator.local.network.spec import Inbound

FILE = "network"
# An app may open a port for metrics or a debugger before its main one. A port that it was not told to use is therefore
# taken only once the set of its ports has stayed the same for this long.
SETTLE_SECONDS = 3
_FIRST_RANDOM_PORT = 32768  # In a new namespace, a server that asks for any free port gets one from here up.
_LOOK_SECONDS = 0.04  # This is below the relay's pause between retries, so that each retry looks.
_LOOK_AGAIN_SECONDS = 1
_LISTENING = "0A"  # The state in /proc/net/tcp.


@dataclass(frozen=True)
class Seen:
    """What the holder last saw of the app's ports. An instance has this file only if it has a network of its own."""

    listening: list[int] = field(default_factory=list)
    port: int | None = None  # Where requests last went. After a restart they go there again.

    @classmethod
    def read(cls, folder: Path) -> "Seen | None":
        try:
            return cls(**json.loads((folder / FILE).read_text()))
        except (FileNotFoundError, ValueError):
            return None

    @staticmethod
    def delete(folder: Path) -> None:
        (folder / FILE).unlink(missing_ok=True)

    def write(self, folder: Path) -> None:
        with suppress(OSError):  # The app must be served even if the disk is full.
            (temporary := folder / f"{FILE}.new").write_text(json.dumps(asdict(self)))
            temporary.replace(folder / FILE)


def choose(
    inbound: Inbound, listening: Collection[int], earlier: int | None, has_settled: bool, may_guess: bool = True
) -> int | None:
    """Returns the port that gets the requests, or None if that is not clear yet. `earlier` is the last such port.

    To guess is to choose a port that is neither $PORT nor exposed.
    """
    if inbound.given_port in listening:
        return inbound.given_port
    if inbound.is_declared:
        return None
    exposed = [port for port in inbound.exposed_ports if port in listening]
    if len(exposed) == 1 and earlier and earlier not in (inbound.given_port, *inbound.exposed_ports):
        return exposed[0]  # The earlier port was a guess.
    if earlier in listening:
        return earlier
    # An app that had a fixed port will listen on it again, so no other is chosen. A random port may change.
    if earlier and (earlier == inbound.given_port or earlier < _FIRST_RANDOM_PORT):
        return None
    candidates = exposed or (list(listening) if may_guess else [])
    is_certain = has_settled or (bool(exposed) and len(inbound.exposed_ports) == 1)
    return candidates[0] if len(candidates) == 1 and is_certain else None


def explain_silence(seen: Seen, declared_port: int, path: str) -> str:
    """Says why a server has answered no request, and what to do. `declared_port` is 0 if shiponce.toml has none."""
    if not seen.listening:
        return f"It does not seem to listen on any port. Make it listen on port {declared_port or '$PORT'}."
    if seen.port in seen.listening:
        advice = "Check that it speaks plain HTTP."
        if other := next((port for port in seen.listening if port != seen.port), None):
            advice += f" If visitors should go to port {other} instead, add `port = {other}` to shiponce.toml."
        return f"It listens on port {seen.port}, but does not answer {path}. {advice}"
    *others, last = map(str, seen.listening[:10])
    found = f"It listens on ports {', '.join(others)} and {last}" if others else f"It listens on port {last}"
    if declared_port:
        return f"{found}, but shiponce.toml has `port = {declared_port}`. Make the two agree."
    example = f"`port = {seen.listening[0]}`"
    return f"{found}. Name the one for visitors in shiponce.toml, as in {example}, or make it listen on $PORT."


class AppPort:
    """Tells the relay on which address the app listens. It must be used inside the app's network.

    `ignored_ports` are those on which pasta and the DNS relay listen there.
    """

    def __init__(self, inbound: Inbound, ignored_ports: Collection[int], folder: Path) -> None:
        self._inbound, self._ignored_ports, self._folder = inbound, ignored_ports, folder
        self._seen = Seen(port=(Seen.read(folder) or Seen()).port)
        self._seen.write(folder)
        self._address: tuple[str, int] | None = None
        self._started_at = self._changed_at = time.monotonic()
        self._looked_at = 0.0

    def address(self) -> tuple[str, int] | None:
        if self._address and self._address[1] == self._inbound.given_port:
            return self._address
        # Any other port is checked now and then, because the app may yet listen on $PORT.
        if time.monotonic() - self._looked_at >= (_LOOK_AGAIN_SECONDS if self._address else _LOOK_SECONDS):
            self._look()
        return self._address

    def refused(self) -> None:
        self._address = None

    def _look(self) -> None:
        self._looked_at = now = time.monotonic()
        hosts = {port: host for port, host in _listeners().items() if port not in self._ignored_ports}
        if sorted(hosts) != self._seen.listening:
            self._changed_at = now
        has_settled = now - self._changed_at >= SETTLE_SECONDS
        may_guess = now - self._started_at >= self._inbound.guess_after_seconds
        port = choose(self._inbound, hosts, self._seen.port, has_settled, may_guess)
        self._address = (hosts[port], port) if port else None
        if (seen := Seen(sorted(hosts), port or self._seen.port)) != self._seen:
            self._seen = seen
            seen.write(self._folder)


def _listeners() -> dict[int, str]:
    """Returns each TCP port that is listened on in this network, with an address at which it can be reached."""
    found: dict[int, str] = {}
    for name, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with suppress(FileNotFoundError), Path("/proc/net", name).open() as table:
            next(table)
            for line in table:
                _, local, _, state, *_ = line.split()
                if state != _LISTENING:
                    break  # The kernel lists these first, and a busy server has thousands of other lines.
                digits, port = local.split(":")
                # The kernel prints an address as 32-bit words in hexadecimal, each in the host's byte order.
                words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
                host = socket.inet_ntop(family, b"".join(word.to_bytes(4, sys.byteorder) for word in words))
                found.setdefault(int(port, 16), {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host))
    return found
