"""Copies connections from a listening socket to a target, and DNS queries to a resolver.

pasta can forward a port too, but only to a port and address that are known before the app starts, and it resets a
connection that the app refuses. The gateway cannot safely send such a request again, so this relay holds the connection
until the app listens. It uses epoll directly, because every request to an app passes through it.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

Address = tuple[str, int]

_HOLD_SECONDS = 5  # This is how long the gateway itself waits for an app that refuses connections.
_RETRY_SECONDS = 0.05
_FINISH_SECONDS = 5  # How long the responses that the app has already written may take to reach the gateway.
_MAX_EVENTS = 32
_MAX_SPLICE_BYTES = 256 << 10  # How much is taken from a socket at once.


class Target(Protocol):
    """Says where a relay's connections go."""

    def address(self) -> Address | None:
        """Returns None if there is nowhere to connect to yet."""

    def refused(self) -> None:
        """Is called when the last address did not take a connection."""


class FixedTarget:
    """A target that never moves."""

    def __init__(self, address: Address) -> None:
        self._address = address

    def address(self) -> Address:
        return self._address

    def refused(self) -> None:
        pass


class Loop:
    """Calls a handler whenever its file descriptor is ready."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        # A handler may close a descriptor whose number the next one reuses, so its pending event must be dropped.
        self._forgotten: set[int] = set()
        self.relays: list[TcpRelay] = []
        self.pipe = os.pipe()  # All connections share it.

    def watch(self, fd: int, events: int, handler: Callable[[int], None]) -> None:
        """Replaces what is watched for on `fd`. With no events, it stops watching."""
        if not events:
            self.forget(fd)
            return
        (self._epoll.modify if fd in self._handlers else self._epoll.register)(fd, events)
        self._handlers[fd] = handler

    def forget(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)
            self._forgotten.add(fd)

    def run_until_readable(self, fd: int) -> None:
        """Runs until `fd` has input or is closed. It then stops accepting, and lets the open connections finish."""
        self.watch(fd, select.EPOLLIN, lambda _: self.forget(fd))
        while fd in self._handlers:
            if not any(relay.is_waiting for relay in self.relays):
                self._dispatch(None)  # An idle app's relay uses no CPU.
            retry_at = time.monotonic() + _RETRY_SECONDS
            while fd in self._handlers and (seconds_left := retry_at - time.monotonic()) > 0:
                self._dispatch(seconds_left)
            for relay in self.relays:
                relay.retry()
        for relay in self.relays:
            relay.stop_accepting()
        deadline = time.monotonic() + _FINISH_SECONDS
        while any(relay.connections for relay in self.relays) and time.monotonic() < deadline:
            self._dispatch(_RETRY_SECONDS)

    def _dispatch(self, seconds: float | None) -> None:
        self._forgotten.clear()
        for fd, events in self._epoll.poll(seconds, _MAX_EVENTS):
            if fd not in self._forgotten:
                self._handlers[fd](events)


class TcpRelay:
    """Accepts connections, and joins each to a connection of its own to the target."""

    def __init__(self, loop: Loop, listener: socket.socket, target: Target) -> None:
        self._loop, self._listener, self._target = loop, listener, target
        self._held: list[tuple[socket.socket, float]] = []  # Accepted connections, each with its deadline.
        self._port = 0  # The target's port, to which the open connections lead.
        self.connections: set[_End] = set()
        self.is_waiting = False  # True if a connection is waiting for `retry`.
        listener.setblocking(False)
        loop.relays.append(self)
        self.retry()

    def retry(self) -> None:
        """Tries the held connections again, and notices a target that has moved although no connection is new."""
        if self.connections:
            self._address()
        held, self._held, self.is_waiting = self._held, [], False
        self._loop.watch(self._listener.fileno(), select.EPOLLIN, self._accept)
        for caller, deadline in held:
            self._connect(caller, deadline)

    def stop_accepting(self) -> None:
        self._loop.forget(self._listener.fileno())
        self._listener.close()
        for caller, _ in self._held:
            _reset(caller)

    def _accept(self, _: int) -> None:
        try:
            caller = self._listener.accept()[0]
        except BlockingIOError:
            return
        except OSError:  # There are too many open files. The connection waits in the kernel until `retry`.
            self._loop.forget(self._listener.fileno())
            self.is_waiting = True
            return
        self._connect(caller, time.monotonic() + _HOLD_SECONDS)

    def _connect(self, caller: socket.socket, deadline: float) -> None:
        if not (address := self._address()):
            self._hold(caller, deadline)
            return
        try:
            callee = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
        except OSError:
            self._hold(caller, deadline)
            return

        def connected(_: int) -> None:
            self._loop.forget(callee.fileno())
            if _is_connected(callee):
                _End.join(self._loop, self.connections, caller, callee)
            else:
                callee.close()
                self._target.refused()
                self._hold(caller, deadline)

        callee.setblocking(False)
        callee.connect_ex(address)
        self._loop.watch(callee.fileno(), select.EPOLLOUT, connected)

    def _address(self) -> Address | None:
        try:
            address = self._target.address()
        except OSError:  # There are too many open files.
            return None
        if address and address[1] != self._port:
            # The gateway reuses its connections, which must not go on leading to a port that is no longer the app's.
            for end in list(self.connections):
                end.abort()
            self._port = address[1]
        return address

    def _hold(self, caller: socket.socket, deadline: float) -> None:
        if time.monotonic() < deadline:
            self._held.append((caller, deadline))
            self.is_waiting = True
        else:
            _reset(caller)


class _End:
    """One of two joined sockets. It is read only while the other has nothing left to send, which bounds the memory."""

    other: "_End"

    def __init__(self, loop: Loop, open_ends: set["_End"], connection: socket.socket) -> None:
        self._loop, self._open_ends, self._socket = loop, open_ends, connection
        self._fd, (self._pipe_read_end, self._pipe_write_end) = connection.fileno(), loop.pipe
        self._unsent = b""
        self._has_ended = False  # True once nothing more will be read from this socket.
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        open_ends.add(self)

    @classmethod
    def join(cls, loop: Loop, open_ends: set["_End"], first: socket.socket, second: socket.socket) -> None:
        one, two = cls(loop, open_ends, first), cls(loop, open_ends, second)
        one.other, two.other = two, one
        one._update()

    def abort(self) -> None:
        """Resets both sockets, so that a response that was cut short is not taken for a whole one."""
        self._close(_reset)

    def _ready(self, events: int) -> None:
        """Sends what is left from before, or else moves what has arrived to the other socket."""
        other = self.other
        if self._unsent and events != select.EPOLLIN:
            self._send_the_rest()
            return
        if self._has_ended or other._unsent:
            return
        # splice moves the data inside the kernel, through a pipe that is empty again before this method returns.
        try:
            size = os.splice(self._fd, self._pipe_write_end, _MAX_SPLICE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            self.abort()
            return
        if not size:
            self._has_ended = True
            with suppress(OSError):
                other._socket.shutdown(socket.SHUT_WR)
            self._update()
            return
        with suppress(OSError):  # If the socket has failed, `_send_the_rest` gets the same error and handles it.
            size -= os.splice(self._pipe_read_end, other._fd, size)
        if size:
            other._unsent = os.read(self._pipe_read_end, size)
            self._update()

    def _send_the_rest(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return
        except OSError:
            # This side takes no more. What it sent before, such as the refusal of a large upload, is still passed on.
            self._unsent, self.other._has_ended = b"", True
        self._update()

    def _update(self) -> None:
        """Closes both sockets if both directions are done, and otherwise watches each for what it now waits for."""
        if self._has_ended and self.other._has_ended:
            self._close(socket.socket.close)
            return
        for end in (self, self.other):
            reads = 0 if end._has_ended or end.other._unsent else select.EPOLLIN
            self._loop.watch(end._socket.fileno(), reads | (select.EPOLLOUT if end._unsent else 0), end._ready)

    def _close(self, close: Callable[[socket.socket], None]) -> None:
        for end in {self, self.other} & self._open_ends:
            self._open_ends.remove(end)
            self._loop.forget(end._socket.fileno())
            close(end._socket)


class DnsRelay:
    """Passes UDP queries to a resolver. Each gets a new id, by which its answer finds the way back."""

    def __init__(self, loop: Loop, listener: socket.socket, resolver: Address) -> None:
        self._listener, self._resolver = listener, resolver
        self._upstream = socket.socket(listener.family, socket.SOCK_DGRAM)
        self._askers: dict[bytes, tuple[Address, bytes]] = {}  # Each query's sender and its own id, by the new id.
        self._count = 0
        for each, handler in ((listener, self._ask), (self._upstream, self._answer)):
            each.setblocking(False)
            loop.watch(each.fileno(), select.EPOLLIN, handler)

    def _ask(self, _: int) -> None:
        with suppress(OSError):  # The sender repeats a query that is lost.
            query, asker = self._listener.recvfrom(65535)
            self._count += 1
            new_id = (self._count % 65536).to_bytes(2)
            self._askers[new_id] = asker, query[:2]
            self._upstream.sendto(new_id + query[2:], self._resolver)

    def _answer(self, _: int) -> None:
        with suppress(OSError, KeyError):
            answer = self._upstream.recv(65535)
            asker, own_id = self._askers.pop(answer[:2])
            self._listener.sendto(own_id + answer[2:], asker)


def _is_connected(connection: socket.socket) -> bool:
    try:
        # A socket that connects to a closed port of its own machine may be given that port, and so reach itself.
        return bool(connection.getpeername() != connection.getsockname())
    except OSError:
        return False


def _reset(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
