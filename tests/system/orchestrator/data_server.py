"""A server for tests to publish. It reads and writes the files that its paths name.

With COUNT set, it keeps adding to two files in its data folder, one after the other.
"""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, action, argument = [*self.path.split("/", 2), ""][:3]
        page = Path("page").read_text()
        if action == "read":
            page = Path(argument).read_text() if Path(argument).exists() else "missing"
        if action == "write":
            Path(argument).write_text(page)
        if action == "fill":
            for number in range(int(argument)):
                Path(f"store/filler-{number}").write_bytes(b"x" * (1 << 20))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_):
        pass


def keep_counting():
    """At any one moment, the first file is as long as the last, or one byte longer."""
    while True:
        for path in ("store/count", "store/deep/er/count"):
            with Path(path).open("ab") as file:
                file.write(b".")
        threading.Event().wait(0.001)


if Path("store/poison").exists():
    raise SystemExit("the data is poisoned")
if os.environ.get("COUNT"):
    threading.Thread(target=keep_counting, daemon=True).start()
print("serving", Path("page").read_text())
ThreadingHTTPServer.request_queue_size = 100
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
