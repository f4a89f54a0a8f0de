"""Fallbacks, caching, kept files and rules, through the gateway. tests/integration/sites has each kind of rule."""

import asyncio
import os
from urllib.parse import quote

import pytest

from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.orchestrator.sites import markers
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, Variable
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import serves

IMMUTABLE = "public, max-age=31536000, immutable"
ONE, TWO, THREE = (f"/assets/index-{start}4fj2Kq1.js" for start in "BCD")
RULES = {"_redirects": "/old /new 302\n/app/* /index.html 200\n/* /index.html 200", "_headers": "/*\n X-Mine: yes"}


def site(script, **more):
    return {"index.html": "home", script[1:]: f"script {script}", **more}


async def answer(get, path, **options):
    response = await get(path, **options)
    return response.status_code, response.text


async def test_what_answers_for_a_missing_page(serving, caller, get):
    many_pages = {"shiponce.toml": 'output = "."\nmissing_page = "404"'}
    cases = [
        ({"200.html": "shell", "404.html": "gone"}, (200, "shell")),
        ({"__spa-fallback.html": "shell"}, (200, "shell")),
        ({"_redirects": "/* /index.html 200", "404.html": "gone"}, (200, "home")),
        (many_pages, (404, "Not found.")),
        ({"index.html": '<meta name=generator content="Hugo 0.140">'}, (404, "Not found.")),
        ({**many_pages, "200.html": "shell"}, (200, "shell")),
        ({".shiponce/many-pages": ""}, (200, "home")),
    ]
    for fence, (files, expected) in enumerate(cases, start=1):
        await caller.publish(fence, await caller.upload({"index.html": "home", **files}))
        assert await answer(get, "/users/7") == expected, files
        assert await answer(get, "/missing.js") == (404, files.get("404.html", "Not found.")), files
        assert (await get("/.shiponce/many-pages")).status_code == 404


async def test_odd_names_and_content_types(serving, caller, get):
    types = {
        "site.webmanifest": "application/manifest+json",
        "a.MJS": "text/javascript; charset=utf-8",
        "a.wasm": "application/wasm",
        "a.deb": "application/octet-stream",  # A host's own table knows this one.
        "LICENSE": "text/plain; charset=utf-8",
        ".well-known/apple-app-site-association": "application/json",
        "v1.2/index.html": "text/html; charset=utf-8",
    }
    names = ["c#", "a?b", "100%", "a b", "[id]", "é"]
    files = {"index.html": "home", **dict.fromkeys(types, "x"), **{f"{name}/index.html": name for name in names}}
    await caller.publish(1, await caller.upload(files))
    assert {name: (await get(f"/{name}")).headers["content-type"] for name in types} == types
    assert (await get("/v1.2/")).headers["content-type"] == "text/html; charset=utf-8"
    for name in names:
        location = (await get(f"/{quote(name)}?a=1")).headers["location"]
        assert (location, (await get(location)).text) == (f"/{quote(name)}/?a=1", name)


async def test_a_link_made_by_the_build_is_served(serving, caller, get, scripted):
    script = 'mkdir common; echo logo > common/logo.svg; ln -s ../common public/img; ln -s "$PWD/common" public/full'
    await caller.publish(1, await scripted(script))
    assert (await get("/img/logo.svg")).text == (await get("/full/logo.svg")).text == "logo\n"


@pytest.mark.parametrize("rules", [{}, RULES], ids=["files", "own Caddy"])
async def test_an_open_tab_gets_its_hashed_files_until_a_delete(serving, caller, get, rules):
    first = await caller.publish(1, await caller.upload(site(ONE, **{"assets/app.js": "plain"}, **rules)))
    caching = {path: (await get(path)).headers["cache-control"] for path in ("/", "/users/7", "/assets/app.js", ONE)}
    assert list(caching.values()) == ["no-cache", "no-cache", "no-cache", IMMUTABLE]
    assert (await get(TWO, accept="text/html")).headers["cache-control"] == "no-cache"

    for fence, script in ((2, TWO), (3, THREE)):
        await caller.publish(fence, await caller.upload(site(script, **rules)))
    await caller.publish(1, await caller.upload(site(TWO)), app="other")
    for script in (ONE, TWO, THREE):
        response = await get(script)
        assert (response.text, response.headers["cache-control"]) == (f"script {script}", IMMUTABLE)
        assert response.headers["content-type"] == "text/javascript; charset=utf-8"
    assert (await get("/assets/app.js")).status_code == (await get(ONE, slug="other")).status_code == 404
    assert (await caller.release(4, first).until()).last.failure  # The files outlast their release.

    await caller.remove(5).until()
    await caller.publish(1, await caller.upload(site(THREE)), app="newcomer", slug="app")
    assert (await get(ONE)).status_code == (await get(TWO)).status_code == 404


async def test_a_publish_without_the_cache_drops_the_kept_files(serving, caller, get):
    for fence, script in ((1, ONE), (2, TWO)):
        await caller.publish(fence, await caller.upload(site(script)))
    artifact = await caller.built(3, await caller.upload(site(THREE)), no_cache=True)
    assert (await get(ONE)).status_code == 200
    assert (await caller.release(3, artifact, no_cache=True).until()).last.url
    assert [(await get(script)).status_code for script in (ONE, TWO, THREE)] == [404, 404, 200]


async def test_no_request_for_a_hashed_file_fails_during_switches(serving, caller, get):
    artifacts = [
        await caller.publish(1, await caller.upload(site(ONE))),
        await caller.built(2, await caller.upload(site(TWO))),
    ]
    statuses, done = set(), asyncio.Event()

    async def visit():
        while not done.is_set():
            statuses.add((await get(ONE)).status_code)

    visitors = asyncio.gather(visit(), visit())
    for fence in range(3, 11):
        assert (await caller.release(fence, artifacts[fence % 2]).until()).last.url
    done.set()
    await visitors
    assert statuses == {200}


async def test_a_kept_file_never_hides_a_live_one_and_goes_with_a_rename(serving, caller, get):
    for fence, files in enumerate((site(ONE), site(TWO), site(ONE, **{ONE[1:]: "changed"})), start=1):
        artifact = await caller.publish(fence, await caller.upload(files))
    assert ((await get(ONE)).text, (await get(TWO)).status_code) == ("changed", 200)
    for fence, slug in ((4, "renamed"), (5, "app")):
        assert (await caller.release(fence, artifact, slug=slug).until()).last.url
        assert (await get(TWO, slug=slug)).status_code == 404


async def test_kept_files_have_a_size_limit_and_expire(local_settings, caller, get):
    limits = {"max_kept_hashed_bytes": len(f"script {ONE}")}
    async with running(local_settings.model_copy(update=limits)):
        for fence, script in enumerate((ONE, TWO, THREE), start=1):
            await caller.publish(fence, await caller.upload(site(script, **{f"{script[1:-3]}.css": "x" * 100})))
        assert [(await get(script)).status_code for script in (ONE, TWO, THREE)] == [404, 200, 200]
    kept = local_settings.data_dir / "gateway/kept/app"
    os.utime(kept / TWO[1:], (0, 0))
    async with running(local_settings):
        await eventually(lambda: not kept.exists())
        assert (await get(TWO)).status_code == 404


async def test_a_site_without_markers_is_served_and_its_hashed_files_are_kept(serving, caller, get, local_settings):
    """A site that 09030af built has no folder of markers."""
    await caller.publish(1, await caller.upload(site(ONE)))
    (local_settings.data_dir / "gateway/sites/app" / markers.FOLDER).rename(local_settings.data_dir / "aside")
    assert ((await get(ONE)).headers["cache-control"], (await get("/users/7")).text) == ("no-cache", "home")
    await caller.publish(2, await caller.upload(site(TWO)))
    assert (await get(ONE)).text == f"script {ONE}"


async def test_rules_go_and_come_with_their_release_and_stay_with_their_app(serving, caller, get, processes):
    await caller.publish(1, await caller.upload({"index.html": "other"}), app="other")
    variables = [Variable(name="HOST", value="nowhere.invalid"), Variable(name="KEY", value="hunter22")]
    files = {"index.html": "home " * 200, **RULES}
    with_rules = await caller.publish(1, await caller.upload(files), variables=variables)
    response = await get("/old?a=1")
    assert (response.status_code, response.headers["location"], response.headers["x-mine"]) == (302, "/new?a=1", "yes")
    assert (await get("/app/7", **{"accept-encoding": "gzip"})).headers["content-encoding"] == "gzip"
    other = await get("/old", slug="other")
    assert other.text == "other" and "x-mine" not in other.headers
    [caddy] = processes("run")
    assert "KEY" not in caddy.environ()

    await caller.publish(2, await caller.upload({"index.html": "plain", "_redirects": "/* /index.html 200"}))
    assert await answer(get, "/old") == (200, "plain")
    await eventually(lambda: not processes("run"))
    rollback = await caller.release(3, with_rules).until()
    assert rollback.last.url, rollback.last
    assert (await get("/old")).status_code == 302


async def test_a_site_with_rules_is_served_again_after_a_shutdown(local_settings, caller, get):
    async with running(local_settings):
        await caller.publish(1, await caller.upload({"index.html": "home", **RULES}))
    await asyncio.to_thread(shut_down, local_settings.data_dir)
    async with running(local_settings):
        await serves(get, "home")
        assert (await get("/old")).status_code == 302


async def test_the_log_names_the_rules_that_are_not_used(serving, caller):
    files = {
        "shiponce.toml": 'output = "out"',
        "out/index.html": "home",
        "out/_redirects": "/api/* https://example.com/:splat 200",
        "_headers": "/*\n X-A: 1",
        "vercel.json": '{"rewrites": [{}]}',
    }
    log = "\n".join((await caller.build(1, await caller.upload(files)).until()).lines)
    for said in ("Line 1 of _redirects is not used", "_headers is not used", "vercel.json has rules that are not used"):
        assert said in log
    protected = await caller.upload({"index.html": "home", "_headers": "/*\n Basic-Auth: me:secret"})
    assert (await caller.build(2, protected).until()).last.failure.kind == FAILURE_KIND_BUILD
