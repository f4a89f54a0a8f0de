"""Serves one site with many rules from a real Caddy, which has the configuration that a back end would give it."""

import http.client
import socket
import subprocess
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from shiponce import programs
from shiponce.orchestrator.sites import caddyfile, preparation
from tests.support.ports import free_address
from tests.support.waiting import until

IMMUTABLE = "public, max-age=31536000, immutable"
ODD_NAMES = ["c#", "a?b", "100%", "a%20b", "a b", "{path}", "[id]", "a*b", "a\\b", "a+b", "é", "a;b", "a$1", 'a"b']
# Each of these would mean something in a Caddyfile, or in one of Caddy's placeholders.
ODD_VALUE = '{env.PRIVATE} {$PRIVATE} {file./etc/hostname} "a" `b` \\ # } {"max_age":1}'

REDIRECTS = """
/home                /
/temporary           /docs/?from=old#top   302
/news/:year/:name    /blog/:name/:year     307
/old/*               /:splat
/glued*              /:splat
/away/*              https://example.com/:splat?
/caf%C3%A9           /naïve
/about               /docs/
/forced.html         /docs/                302!
/home                /never
/app/*               /shell/               200
/latest.js           /assets/index-D4fj2Kq1.js  200
/mirror/*            /:splat               200
/de/*                /de/404               404
/retired             /about.html           410
/private/*           /nothing              404!
/odd{env.PRIVATE}"`  /{env.PRIVATE}{$PRIVATE}"`
/api/*               http://127.0.0.1:1/:splat  200
/*                   /index.html           200
"""
HEADERS = f"""
/*
  X-Frame-Options: DENY
  X-Odd: {ODD_VALUE}
/docs/*
  X-Frame-Options: SAMEORIGIN
  Cache-Control: max-age=60
  Cache-Control: public
/*.bin
  Content-Type: application/x-own
"""
FILES = {
    "index.html": "home",
    "404.html": "lost",
    "about.html": "about",
    "forced.html": "forced",
    "docs/index.html": "docs",
    "shell/index.html": "shell",
    "de/404.html": "verloren",
    "private/a.txt": "private",
    "assets/index-D4fj2Kq1.js": "script",
    "data.bin": "data",
    **{f"{name}/index.html": f"folder {name}" for name in ODD_NAMES},
    **{f"pages/{name}.html": f"page {name}" for name in ODD_NAMES},
}


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caddy")
    for name, text in {**FILES, "_redirects": REDIRECTS, "_headers": HEADERS}.items():
        (folder / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "site" / name).write_text(text)
    rules, _ = preparation.prepare(folder / "site", many_pages=False)
    caddyfile.write(rules, folder)
    host, port = free_address().split(":")
    environment = {"HOME": str(folder), "HOST": host, "PORT": port, "PRIVATE": "leaked"}

    def request(path, method="GET", **headers):
        """Sends the path exactly as it is written, which other clients do not."""
        with closing(http.client.HTTPConnection(host, int(port), timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())

    with subprocess.Popen([programs.find("caddy"), "run"], cwd=folder, env=environment) as caddy:
        try:
            until(lambda: caddy.poll() is not None or _is_listening(host, int(port)))
            assert caddy.poll() is None
            yield request
        finally:
            caddy.kill()


def _is_listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@pytest.mark.parametrize(
    ("path", "status", "location"),
    [
        ("/home", 301, "/"),
        ("/home/?a=1&b=%26{env.PRIVATE}", 301, "/?a=1&b=%26{env.PRIVATE}"),
        ("/temporary?a=1", 302, "/docs/?from=old#top"),
        ("/news/2024/a%23b", 307, "/blog/a%23b/2024"),
        ("/old", 301, "/"),
        ("/old/a/b/", 301, "/a/b/"),
        ("/old/{env.PRIVATE}", 301, "/%7Benv.PRIVATE%7D"),
        ("/old//example.com", 301, "/example.com"),
        ("/old/\\example.com", 301, "/%5Cexample.com"),
        ("/glued/example.com", 301, "/example.com"),
        ("/away/a?b=1", 301, "https://example.com/a?"),
        ("/caf%c3%a9", 301, "/na%C3%AFve"),
        ("/cafe%CC%81", 301, "/na%C3%AFve"),
        ("/forced.html", 302, "/docs/"),
        ("/odd%7Benv.PRIVATE%7D%22%60", 301, "/%7Benv.PRIVATE%7D%7B%24PRIVATE%7D%22%60"),
        ("/docs?a=1", 308, "/docs/?a=1"),
        ("/docs?{env.PRIVATE}", 308, "/docs/?{env.PRIVATE}"),
        ("//docs", 308, "/docs/"),
        ("/about.html/", 308, "/about.html"),
    ],
)
def test_redirects(get, path, status, location):
    response = get(path)
    assert (response.status, response.headers["location"]) == (status, location)


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/", 200, "home"),
        ("/about", 200, "about"),  # The file comes before a rule that is not forced.
        ("/Home", 200, "home"),
        ("/app", 200, "shell"),
        ("/app/users/7/", 200, "shell"),
        ("/app/gone.js", 404, "lost"),
        ("/mirror/docs", 200, "docs"),
        ("/mirror/../Caddyfile", 404, "lost"),
        ("/mirror/%2e%2e/headers/0", 404, "lost"),
        ("/mirror/.shiponce/fallback.html", 404, "lost"),
        ("/mirror/pages/%7Bpath%7D?{env.PRIVATE}", 200, "page {path}"),
        ("/de/missing", 404, "verloren"),
        ("/retired", 410, "about"),
        ("/private/a.txt", 404, "lost"),
        ("//private//a.txt", 404, "lost"),
        ("/%70rivate/a.txt", 404, "lost"),
        ("/private%2Fa.txt", 404, "lost"),
        ("/docs/../private/a.txt", 404, "lost"),
        ("/api/users", 200, "home"),
        ("/users/7", 200, "home"),
        ("/missing.png", 404, "lost"),
        ("/.shiponce/fallback.html", 404, "lost"),
        ("/_redirects", 200, "home"),
    ],
)
def test_rewrites(get, path, status, text):
    response = get(path)
    assert (response.status, response.text) == (status, text)
    assert response.headers["content-type"] == "text/html; charset=utf-8"


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names(get, name):
    sent = quote(name, safe="")
    assert get(f"/{sent}?a=1").headers["location"] == f"/{sent}/?a=1"
    assert get(f"/pages/{sent}/").headers["location"] == f"/pages/{sent}"
    for prefix in ("", "/mirror"):
        assert get(f"{prefix}/{sent}/").text == f"folder {name}"
        assert get(f"{prefix}/pages/{sent}").text == get(f"{prefix}/pages/{sent}.html").text == f"page {name}"


def test_headers(get):
    for path in ("/", "/users/7", "/missing.png", "/home"):
        assert get(path).headers.get_all("x-frame-options") == ["DENY"], path
    assert get("/").headers["x-odd"] == ODD_VALUE
    assert get("/docs/").headers.get_all("x-frame-options") == ["SAMEORIGIN"]
    assert get("/data.bin").headers.get_all("content-type") == ["application/x-own"]


def test_only_a_hashed_address_is_immutable(get):
    expected = {
        "/assets/index-D4fj2Kq1.js": IMMUTABLE,
        "/assets/index-B4fj2Kq1.js": "no-store",
        "/latest.js": "no-cache",
        "/": "no-cache",
        "/docs/": "max-age=60, public",
        "/docs/missing.png": "no-store",
    }
    assert {path: get(path).headers["cache-control"] for path in expected} == expected
    assert get("/latest.js").headers["content-type"] == "text/javascript; charset=utf-8"


def test_an_error_page_is_always_sent_whole(get):
    response = get("/missing.png", **{"If-None-Match": get("/404.html").headers["etag"], "Range": "bytes=0-1"})
    assert (response.status, response.text) == (404, "lost")
    assert get("/about", method="POST").status == 405
