from tests.support.sources import write

SERVER = """import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(os.path.isdir("uploads/images")).encode())
http.server.HTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_an_empty_folder_reaches_the_running_server(stack, tmp_path):
    app = write(tmp_path / "shop", {"Procfile": "web: python3 server.py", "server.py": SERVER})
    (app / "uploads/images").mkdir(parents=True)
    done = stack.cli("publish", app)
    assert done.returncode == 0, done.stdout + done.stderr
    assert stack.get("shop").text == "True"
