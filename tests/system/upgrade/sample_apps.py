"""Apps for the upgrade tests to publish. This uses only the standard library, so that the release can import it too."""

import glob
import json
import time
import urllib.error
import urllib.request
from pathlib import Path

SERVER = """
import os, secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGES = {"/": open("index.html").read(), "/secret": os.environ.get("API_KEY", ""), "/process": secrets.token_hex(8)}

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = PAGES[self.path].encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def do_POST(self):
        os._exit(1)

    def log_message(self, *_):
        pass

print("serving", PAGES["/"], "with", PAGES["/secret"], flush=True)
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def site(parent, page, *, held=False, broken=False):
    """A static site whose build prints two lines. A `held` build waits between them until `let_go` is called."""
    middle = _hold(page) if held else "exit 1" if broken else "true"
    build = f"echo building {page}; {middle}; mkdir out; cp index.html out; echo built {page}"
    return _write(parent, page, build=build, output="out")


def server(parent, page, *, held=False):
    """A process that shows its page at /, its API_KEY at /secret, and at /process an id that changes when it restarts.

    A POST makes it crash. A `held` one does not listen until `let_go` is called, so its deployment stays RELEASING.
    """
    folder = _write(parent, page, start=f"{_hold(page) if held else 'true'}; exec python3 server.py")
    (folder / "server.py").write_text(SERVER)
    return folder


def wait_until_held(data_dir, page):
    """Returns the file that the held build or server made in its own folder."""
    deadline = time.monotonic() + 60
    # Unlike Path.glob, this passes over a folder that is deleted while it looks.
    while not (found := glob.glob(f"{data_dir}/apps/**/held-{page}", recursive=True)):  # noqa: PTH207
        assert time.monotonic() < deadline, f"Nothing is held for {page}."
        time.sleep(0.05)
    return Path(found[0])


def let_go(data_dir, page):
    wait_until_held(data_dir, page).unlink()


def visit(gateway_address, slug, path="/", method="GET"):
    """The page that the gateway serves, or else the HTTP status."""
    request = urllib.request.Request(f"http://{gateway_address}{path}", None, {"Host": f"{slug}.localhost"})
    request.method = method
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code


def _hold(page):
    return f"touch held-{page}; while [ -e held-{page} ]; do sleep 0.05; done"


def _write(parent, page, **settings):
    folder = Path(parent) / page
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text(page)
    (folder / "shiponce.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return folder
