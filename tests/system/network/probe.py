"""An app for tests of networks. An address is `host:port`, or a port of 127.0.0.1.

probe.py reach ADDRESS...    prints the addresses that take a connection
probe.py serve ADDRESS...    listens on each; the host `own` is the network's own address, and `wait` waits for SIGUSR1
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def split(address):
    host, _, port = address.rpartition(":")
    return {"": "127.0.0.1", "own": "169.254.73.1"}.get(host, host), int(port)


def reach(addresses):
    reached = []
    for address in addresses:
        with suppress(OSError), socket.create_connection(split(address), timeout=30):
            reached.append(address)
    return " ".join(reached)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        _, action, argument = [*self.path.split("/", 2), ""][:3]
        page = f"{os.environ.get('NAME', '')}:{self.server.server_address[1]}"
        if action == "reach":
            page = reach(argument.split(","))
        if action == "resolve":
            page = socket.gethostbyname(argument)
        if action == "port":
            page = os.environ["PORT"]
        if action == "close":  # It stops listening some time before it exits, as a server under `npm start` does.
            self.server.shutdown()
            self.server.socket.close()
            self.close_connection = True
        self.answer(page.encode())
        if action == "close":
            threading.Timer(0.5, os._exit, [3]).start()

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, address):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, Handler)

    def server_bind(self):
        """Unlike the standard one, it looks up no name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


if sys.argv[1] == "reach":
    print(f"reached [{reach(sys.argv[2:])}]")
else:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    for each in sys.argv[2:]:
        if each == "wait":
            signal.sigwait([signal.SIGUSR1])
        else:
            threading.Thread(target=Server(split(each)).serve_forever, args=[0.05]).start()
    threading.Event().wait()  # Otherwise the program would end, with code 0, as soon as `/close` stops its last server.
