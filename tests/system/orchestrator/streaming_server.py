"""A server for tests of what the gateway does to requests and answers."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = b"a line of text\n" * 200
go_on = threading.Semaphore(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        action, _, content_type = self.path[1:].partition("/")
        if action == "stream":
            self.stream(content_type)
        elif action == "go-on":
            go_on.release()
            self.answer(200, b"")
        elif action == "headers":
            self.answer(200, json.dumps({name.lower(): value for name, value in self.headers.items()}).encode())
        elif action == "as-it-is":
            self.answer(200, TEXT, **{"Cache-Control": "no-transform"})
        elif action == "text" and self.headers["If-None-Match"] == '"v1"':
            self.answer(304, b"")
        elif action == "text":
            self.answer(206 if self.headers["Range"] else 200, TEXT, ETag='"v1"')
        else:
            self.answer(401 if self.headers["X-Signed-Out"] else 404, b"the server's own", **{"X-From": "server"})

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, content_type):
        """Sends each of two parts only when /go-on is requested."""
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for part in (b"first\n", b"second\n"):
            go_on.acquire()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
