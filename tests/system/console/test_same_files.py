"""A backend's tarball, the CLI and a folder dropped in a browser are one change."""

import asyncio
import os
import re
import subprocess
import sys

from playwright.async_api import expect

from tests.support.archives import zipped
from tests.support.cluster import TOKEN
from tests.support.sources import write
from tests.system.console.tabs import choose, open_tab, press_publish, shows

EU = {"region": "eu"}


async def test_the_console_and_the_cli_follow_a_backends_build(console, browser, replica, orchestrator, site):
    (site / "build.sh").write_text("#!/bin/sh\n")
    (site / "build.sh").chmod(0o755)
    (site / ".gitignore").write_text("/tmp\n")
    for folder in ("uploads/images", "tmp/cache", ".git/objects"):
        (site / folder).mkdir(parents=True)
    tarball = subprocess.check_output(["tar", "-cz", "--exclude=.git", "--exclude=./tmp", "-C", site, "."])
    orchestrator.hold_builds = True
    running = await replica.publish(source=await replica.upload(tarball), labels=EU)

    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    assert await press_publish(tab) == {"started": False, "deploymentId": running.id, "sameInputs": True}
    await expect(tab.get_by_text("The same files are already being published")).to_be_visible()

    command = [sys.executable, "-m", "shiponce.cli", "publish", site, "--project", "shop", "--queue", "--no-wait"]
    variables = os.environ | {"SHIPONCE_PUBLISH_ADDRESS": replica.address, "SHIPONCE_TOKEN": TOKEN}
    assert running.id in await asyncio.to_thread(subprocess.check_output, command, env=variables, text=True)

    orchestrator.let_go()
    await shows(tab, running.id, "succeeded")
    assert list(orchestrator.builds) == [running.id]

    (site / "another").mkdir()
    await choose(tab, site)
    edit = await replica.get((await press_publish(tab))["deploymentId"])
    assert edit.labels == EU and edit.tree_digest not in ("", running.tree_digest)


async def test_a_replacement_with_the_same_files_is_not_reported_as_a_loss(
    console, browser, replica, orchestrator, site
):
    orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    assert (await press_publish(tab))["started"]
    replaced = tab.get_by_text("A newer publish replaced yours")
    for content, notices in [(b"other", 1), ((site / "index.html").read_bytes(), 0)]:
        source = await replica.upload(zipped(("index.html", content)))
        await shows(tab, (await replica.publish(source=source, on_conflict="CONFLICT_POLICY_REPLACE")).id, "building")
        await expect(replaced).to_have_count(notices)


async def test_the_ignored_files_that_the_site_uses_are_named_before_the_upload(console, browser, site):
    others = "".join(f'<a href="{each}">' for each in ("//a.example/dist/unused.js", "missing.js", "%", "c%23/a.css"))
    files = {
        ".gitignore": "dist",
        "index.html": f"\ufeff<SCRIPT\r\nSRC = './dist/app.js?v=2'></SCRIPT><link href=/dist/app.js>{others}",
        "c#/a.css": "a { background: url(dist/<b%20c.png#top) }",
        **dict.fromkeys(("dist/app.js", "dist/unused.js", "c#/dist/<b c.png"), ""),
    }
    write(site, files)
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    warning = tab.locator(".publish .notice.warn p")
    await expect(warning).to_have_text(
        re.compile(r"^index.html uses dist/app.js.\sc#/a.css uses c#/dist/<b c.png.\sUnless")
    )

    (site / ".gitignore").write_text("unused.js")
    await choose(tab, site)
    await expect(tab.locator(".chosen")).to_contain_text("1 ignored")
    await expect(warning).to_have_count(0)


async def test_the_route_passes_on_no_cache(http, replica):
    answer = await http.post("/api/apps/shop/publish", json={"source": {"reference": "v1"}, "noCache": True})
    assert (await replica.ended(answer.json()["deploymentId"])).no_cache


async def test_the_route_keeps_labels_unless_it_is_given_some(http, replica):
    await replica.deploy(labels=EU)
    for fields, expected in [({}, EU), ({"labels": {}}, {})]:
        answer = await http.post("/api/apps/shop/publish", json={"source": {"reference": "v2"}, **fields})
        assert (await replica.ended(answer.json()["deploymentId"])).labels == expected


async def test_an_empty_folder_must_have_a_safe_name_of_its_own(http):
    for name, said in [("../a/", "not a safe name"), ("/", "not a safe name"), ("a/b/", "share the name")]:
        answer = await http.post("/api/sources/folder", content=f'{{"files": [["a", 0]], "folders": ["{name}"]}}\n')
        assert answer.status_code == 400 and said in answer.text
