"""An app that rejects its own host name fails its release, and an API that answers 400 does not."""

import re

import pytest

from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY

pytestmark = pytest.mark.timeout(900)

SERVER = """import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, host = self.path, self.headers["host"]
        status, body = {answer}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
DJANGO_PAGE = "<title>Bad Request (400)</title>"


@pytest.mark.parametrize(
    ("answer", "is_healthy"),
    [
        ("400, 'Send an API key'", True),
        (f"400 if path == '/' else 404, {DJANGO_PAGE!r}", True),
        ("400, '<title>DisallowedHost at /</title>'", False),
        ("200 if host == 'localhost' else 400, 'An error page of its own'", False),
    ],
)
async def test_what_a_status_of_400_means(serving, caller, answer, is_healthy):
    files = {"Procfile": "web: python3 server", "server": SERVER.format(answer=answer)}
    release = await caller.release(1, await caller.built(1, await caller.upload(files))).until()
    assert bool(release.last.url) == is_healthy
    assert ("ALLOWED_HOSTS" in release.last.failure.message) != is_healthy


async def test_django_fails_until_the_advice_is_followed_and_then_serves_its_static_files(serving, caller, get):
    use_settings = "import os; os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'settings')\n"
    files = {
        "requirements.txt": "django==5.2.7",
        "manage.py": use_settings + "from django.core import management; management.execute_from_command_line()",
        "wsgi.py": use_settings + "from django.core import wsgi; application = wsgi.get_wsgi_application()",
        "urls.py": "urlpatterns = []",
        "assets/a.css": "a {}",
        "settings.py": "SECRET_KEY, ROOT_URLCONF, STATIC_URL, STATICFILES_DIRS = 'key', 'urls', 'static/', ['assets']\n"
        "INSTALLED_APPS = ['django.contrib.staticfiles']\nMIDDLEWARE = ['django.middleware.common.CommonMiddleware']\n"
        "ALLOWED_HOSTS = ['example.com']\n",
    }
    failure = (await caller.release(1, await caller.built(1, await caller.upload(files))).until()).last.failure
    assert failure.kind == FAILURE_KIND_UNHEALTHY

    files["settings.py"] += re.search(r"ALLOWED_HOSTS = \[.*?\]", failure.message)[0]
    assert (await caller.release(2, await caller.built(2, await caller.upload(files))).until()).last.url
    assert (await get("/static/a.css")).text == "a {}"
