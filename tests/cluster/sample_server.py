"""The server that the tests publish. It needs only Python itself, because the cluster can download nothing."""

import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

told_to_stop = threading.Event()
held = []


def reachable(addresses):
    """Returns those of the addresses, each a host and a port, that accept a connection."""

    def accepts(address):
        try:
            socket.create_connection(address.split(":"), timeout=10).close()
        except OSError:
            return False
        return True

    with ThreadPoolExecutor(len(addresses)) as threads:
        return [address for address, ok in zip(addresses, threads.map(accepts, addresses), strict=True) if ok]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path, _, query = self.path.partition("?")
        page = Path("page").read_text()
        if path == "/hold":
            self.hold(page)
        elif path == "/reach":
            self.answer(",".join(reachable(query.split(","))))
        elif path == "/resolve":
            self.answer(socket.gethostbyname(query))
        else:
            time.sleep(0.2)  # With this, a client nearly always has a request in flight, and uses little of the node.
            self.answer(page, 500 if page == "broken" else 200)

    def answer(self, text, status=200):
        self.send_response(status)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text.encode())

    def hold(self, page):
        """Sends a first line at once, and the last line two seconds after SIGTERM."""
        held.append(threading.current_thread())
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(f"{page} began\n".encode())
        told_to_stop.wait()
        time.sleep(2)
        self.wfile.write(f"{page} finished\n".encode())

    def log_message(self, *_):
        pass


def serve():
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    server = ThreadingHTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler)
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()
    print("listening")
    while not told_to_stop.wait(1):
        pass
    for thread in held:
        thread.join()


if __name__ == "__main__":
    if sys.argv[1:]:
        print("reached:", *reachable(sys.argv[1:]))
    else:
        serve()
