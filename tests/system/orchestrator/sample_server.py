"""A server for tests to publish. Its page is the file `page`."""

import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        _, action, argument = [*self.path.split("/", 2), ""][:3]
        page = Path("page").read_text()
        if action == "socket":
            return self.echo()
        if action == "env":
            page = os.environ.get(argument, "unset")
        if action == "print":
            for character in os.environ[argument] + "\n":
                print(character, end="", flush=True)
                time.sleep(0.002)
        if action == "flood":
            print(*(f"{number} {'x' * 20}" for number in range(250_000)), sep="\n")
        if action == "hold":
            print("holding")
            while not Path("let-go").exists():
                time.sleep(0.02)
        self.send_response(int(argument) if action == "status" else 200)
        self.send_header("Content-Length", str(len(page.encode())))
        self.end_headers()
        return self.wfile.write(page.encode())

    def do_POST(self):
        os._exit(3)

    def echo(self):
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.end_headers()
        while line := self.rfile.readline():
            self.wfile.write(line)

    def log_message(self, *_):
        pass


def stop(*_):
    time.sleep(0.3)  # Longer than the shell above it lasts.
    Path("stopped-gracefully").touch()
    sys.exit()


signal.signal(signal.SIGTERM, signal.SIG_IGN if os.environ.get("STUBBORN") else stop)
ThreadingHTTPServer.request_queue_size = 100
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
