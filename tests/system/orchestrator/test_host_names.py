"""An app that rejects its own host name fails its release, and an API that answers 400 does not."""

import re

import httpx2
import pytest

from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY, OPERATION_ROLLBACK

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


async def test_a_preview_and_a_custom_domain_each_get_their_own_advice(serving, caller):
    def source(answer):
        return caller.upload({"Procfile": "web: python3 server", "server": SERVER.format(answer=answer)})

    strict, name = await source("200 if host == 'app.localhost' else 400, 'DisallowedHost'"), new_preview_name()
    preview = await caller.serve_preview(1, await caller.built_preview(1, strict, name), name).until()
    assert 'add ".localhost" to ALLOWED_HOSTS' in preview.last.failure.message

    older = await caller.publish(2, strict)
    await caller.publish(3, await source("200, ''"))
    assert (await caller.set_domains(4, ["shop.example.test"]).until()).last.removed
    release = await caller.release(5, await caller.built(5, strict)).until()
    assert 'ALLOWED_HOSTS = ["shop.example.test"]' in release.last.failure.message
    rollback = await caller.release(6, older, operation=OPERATION_ROLLBACK).until()
    assert rollback.last.url and any("shop.example.test" in line for line in rollback.lines)


async def test_django_fails_until_the_advice_is_followed_and_then_serves_its_static_files(
    local_settings, serving, caller, get
):
    use_settings = "import os; os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'settings')\n"
    files = {
        "requirements.txt": "django==5.2.7",
        "manage.py": use_settings + "from django.core import management; management.execute_from_command_line()",
        "wsgi.py": use_settings + "from django.core import wsgi; application = wsgi.get_wsgi_application()",
        "urls.py": "from django import http, urls\n"
        "urlpatterns = [urls.path('scheme', lambda request: http.HttpResponse(request.scheme))]",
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

    # Over HTTPS, the gateway sends this header to the app's port. Django's CSRF check needs it to be believed.
    (port,) = local_settings.data_dir.glob("gateway/ports/app/*")
    headers = {"host": "app.localhost", "x-forwarded-proto": "https"}
    url = f"http://127.0.0.1:{port.name}/scheme"
    assert httpx2.get(url, headers=headers, trust_env=False, timeout=60).text == "https"
