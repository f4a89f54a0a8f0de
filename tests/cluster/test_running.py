"""How a real kubelet runs an app: its port, its probes, its output and its stop."""

from concurrent.futures import ThreadPoolExecutor

from tests.cluster.platform import APPS, PATIENCE
from tests.support.programs import need
from tests.support.waiting import until

# It ignores $PORT, does not flush its output, and refuses any host name but its own, as Django does.
STRICT_SERVER = """
import os, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

hangs, hung_probes = threading.Event(), []

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = 200, f"{len(hung_probes)} hung"
        if self.headers["Host"] != os.environ["ALLOWED_HOST"]:
            status, body = 400, "<title>Bad Request (400)</title>"
        elif self.path == "/hang":
            hangs.set()
        elif self.path == "/health" and hangs.is_set():
            hung_probes.append(self)
            threading.Event().wait()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass

print("not flushed")
ThreadingHTTPServer(("0.0.0.0", 3000), Handler).serve_forever()
"""
SHELL_FORM = """
FROM scratch
COPY --chmod=755 busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
COPY index.html serve /site/
USER 1000
EXPOSE 80
CMD sh /site/serve; echo next command
"""
SERVE = """
trap 'sleep 2; echo finished; exit' TERM
httpd -f -p 80 -h /site &
wait
"""


def test_a_server_is_probed_by_its_host_name_and_restarted_when_it_hangs(platform, project):
    client = platform.client
    client.update_variables(project, {"ALLOWED_HOST": f"{project}.localhost"})
    settings = 'start = "python3 server.py"\nport = 3000\nhealth_path = "/health"\n'
    assert platform.publish(project, {"shiponce.toml": settings, "server.py": STRICT_SERVER}).outcome == "SUCCEEDED"
    assert platform.get(project).text == "0 hung"
    assert client.get_output(project) == ["not flushed"]

    def is_served_during_the_third_probe():
        response = platform.get(project)
        assert response.status_code == 200
        return response.text == "3 hung"

    platform.get(project, "/hang")
    until(is_served_during_the_third_probe, PATIENCE, interval=1)
    until(lambda: platform.get(project).text == "0 hung", PATIENCE, interval=1)
    (pod,) = platform.objects(APPS, "pods", project)
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 1

    renamed = platform.ended(client.rename(project, f"{project}-renamed"))
    assert renamed.outcome == "UNHEALTHY" and "ALLOWED_HOSTS" in renamed.message
    assert platform.get(project).text == "0 hung"


def test_a_container_serves_on_its_exposed_port_and_gets_sigterm_through_its_shell(platform, project):
    files = {"Dockerfile": SHELL_FORM, "busybox": need("busybox").read_bytes(), "serve": SERVE, "index.html": "page"}
    assert platform.publish(project, files).outcome == "SUCCEEDED"
    assert platform.get(project).text == "page"

    (pod,) = platform.objects(APPS, "pods", project)
    with ThreadPoolExecutor(1) as thread:
        follow = ("kubectl", "logs", "--follow", "-n", APPS, pod["metadata"]["name"])
        output = thread.submit(platform.api.run, *follow, timeout=PATIENCE)
        assert platform.ended(platform.client.delete(project)).outcome == "SUCCEEDED"
        assert platform.get(project).status_code == 404
    assert "finished" in output.result().stdout
