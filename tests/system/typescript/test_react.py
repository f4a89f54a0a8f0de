"""`usePublish` in Chromium, on a page of another origin than the console's."""

import functools
import http.server
import re
import subprocess
import threading

import pytest
from playwright.async_api import expect

from shiponce.v1.deployment_pb2 import Failure
from shiponce.v1.publish_pb2 import SCOPE_PUBLISH, SCOPE_WATCH
from tests.support.cluster import TOKEN
from tests.support.paths import REPOSITORY
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.system.console.tabs import button, open_browser
from tests.system.proxies.real_proxies import Nginx


@pytest.fixture
def origin(consumer):
    (consumer / "dist/index.html").write_text('<main></main><script type="module" src="page.js"></script>')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=consumer / "dist")
    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
async def console(make_console, origin):
    return await make_console(console_origins=[origin])


class Page:
    def __init__(self, tab, console):
        self.tab = tab
        self._defaults = {"baseUrl": console.url, "token": TOKEN, "projectId": "shop", "defaultSlug": "shop"}

    async def show(self, source="{ reference: 'mine' }", **options):
        """`source` is JavaScript."""
        await self.tab.evaluate(f"(options) => show({{ ...options, source: {source} }})", self._defaults | options)

    async def press(self):
        await button(self.tab, "Publish").click()

    async def says(self, status, words):
        line = self.tab.locator(f"[role=status][data-status={status}]")
        await (expect(line).to_contain_text(words) if words else expect(line).to_be_empty())


@pytest.fixture
async def page(origin, console):
    async with open_browser(ignore_https_errors=True) as browser:
        tab = await browser.new_page()
        await tab.goto(origin)
        yield Page(tab, console)


async def deployments(replica):
    return (await replica.ListDeployments(project_id="shop")).deployments


async def test_a_double_click_publishes_once_through_an_outage_and_a_rollback_ends_the_claim_of_success(
    page, console, cluster, replica
):
    await replica.deploy()
    cluster.orchestrator.hold_builds = True
    await page.show(onConflict="queue", source="() => ({ reference: `v${Math.random()}` })")
    await button(page.tab, "Publish").dblclick()
    await page.says("publishing", "Building…")
    mine, _ = await deployments(replica)
    (build := await cluster.build_of(mine)).say("<b>one</b>")
    await expect(page.tab.locator("pre")).to_have_text("<b>one</b>")

    await console.stop()
    await page.says("publishing", "Reconnecting…")
    build.say("two")
    await console.start()
    cluster.orchestrator.let_go()
    await page.says("succeeded", "Published.")
    assert await page.tab.locator("pre").text_content() == "<b>one</b>\ntwo\nreleasing"
    await expect(page.tab.get_by_role("link")).to_have_attribute("href", "http://shop.localhost")
    assert [each.requested_by for each in await deployments(replica)] == ["button", ""]

    await replica.RollbackApp(project_id="shop")
    await page.says("idle", "")


async def test_another_callers_deployment_is_shown_and_never_taken_for_the_users(page, cluster, replica):
    cluster.orchestrator.hold_builds = True
    await page.show()
    theirs = await replica.publish()
    (await cluster.build_of(theirs)).say("their line")
    await page.says("idle", "Another change is being published.")
    async with page.tab.expect_response(lambda response: response.status == 409):
        await page.press()
    await page.says("publishing", "Another change is being published.")
    cluster.orchestrator.let_go()
    await page.says("not_included", "Publish again")
    assert await page.tab.locator("pre").text_content() == "their line\nreleasing"
    await page.press()
    await page.says("succeeded", "Published.")
    assert [each.source.reference for each in await deployments(replica)] == ["mine", "v1"]


async def test_a_replacement_is_shown_as_another_change(page, cluster, replica):
    cluster.orchestrator.hold_builds = True
    await page.show()
    await page.press()
    await page.says("publishing", "Building")
    await replica.publish(on_conflict="CONFLICT_POLICY_REPLACE")
    await page.says("publishing", "Another change is being published.")


async def test_a_preview_or_a_domain_is_never_taken_for_a_release_and_a_cut_off_step_is_not_repeated(
    page, cluster, replica
):
    await page.show()
    await page.press()
    await page.says("succeeded", "Published.")
    cluster.orchestrator.hold_releases = True
    async with page.tab.expect_request("**/WatchDeployment"):
        await replica.AddDomain(project_id="shop", host="shop.example")
    async with page.tab.expect_response("**/GetApp"):
        cluster.orchestrator.let_go()
    await page.says("succeeded", "Published.")
    assert await page.tab.get_by_role("link").all_text_contents() == ["http://shop.localhost"]

    cluster.orchestrator.hold_builds = True
    await replica.preview(source="mine")
    await page.press()
    await page.says("publishing", "The app is busy with a preview")
    cluster.orchestrator.let_go()
    await page.says("not_included", "Publish again")
    assert await page.tab.get_by_role("link").all_text_contents() == ["http://shop.localhost"]

    cluster.orchestrator.hold_releases = True
    await page.press()
    await page.says("publishing", "Releasing…")
    mine, *earlier = await deployments(replica)
    (await cluster.release_of(mine)).finish(failure=Failure(kind="FAILURE_KIND_PLATFORM", release_step_cut_off=True))
    await page.says("failed", "Check the app's data before you publish again.")
    assert len(await deployments(replica)) == len(earlier) + 1


async def test_a_press_that_lost_to_a_cut_off_step_is_not_told_to_publish_again(page, cluster, replica):
    cluster.orchestrator.hold_releases = True
    await page.show()
    release = await cluster.release_of(await replica.publish())
    async with page.tab.expect_response(lambda response: response.status == 409):
        await page.press()
    release.finish(failure=Failure(kind="FAILURE_KIND_PLATFORM", release_step_cut_off=True))
    await page.says("not_included", "Check the app's data before you publish again.")


async def test_a_suspended_app_has_no_url_until_it_is_resumed(page, replica):
    await replica.deploy()
    await page.show()
    link = page.tab.get_by_role("link")
    await expect(link).to_have_count(1)
    await replica.SuspendApp(project_id="shop")
    await expect(link).to_have_count(0)
    # The button must not take the URL back from its next readings of the app.
    for _ in range(2):
        await page.tab.wait_for_event("response", lambda response: response.url.endswith("/GetApp"))
    assert await link.count() == 0
    await replica.ResumeApp(project_id="shop")
    await expect(link).to_have_attribute("href", "http://shop.localhost")


async def test_each_failure_is_shown_and_the_button_works_again(page, cluster, replica):
    cluster.orchestrator.hold_builds = True
    watch, publish = [await replica.CreateToken(project_id="shop", scope=s) for s in (SCOPE_WATCH, SCOPE_PUBLISH)]
    await page.show(token="wrong")
    await page.says("idle", "The token is missing or wrong")
    await page.show(token=watch.token)
    await page.says("idle", "")
    await page.press()
    await page.says("error", "A watch token cannot")
    await page.show(token=publish.token, source="() => { throw new Error('Save first.') }")
    await page.press()
    await page.says("error", "Save first.")

    await page.show(token=publish.token)
    await page.press()
    await page.says("publishing", "Building…")
    (await cluster.build_of((await deployments(replica))[0])).fail("No index.html.")
    await page.says("failed", "No index.html.")
    await page.press()
    await page.says("publishing", "Building…")
    await replica.CancelDeployment(deployment_id=(await deployments(replica))[0].id)
    await page.says("cancelled", "cancelled")

    await page.show(projectId="blog")
    await page.says("idle", "")


async def test_a_413_that_the_browser_hides_is_still_explained(page, start_proxy):
    proxy = await start_proxy(Nginx, {"client_max_body_size 0;": ""})
    await page.show(baseUrl=proxy.console_url, source="new Blob([new Uint8Array(2_000_000)])")
    await page.press()
    await page.says("error", "client_max_body_size")
    # nginx logs a request after it has sent the answer.
    await eventually(lambda: proxy.requests_to("archive") >= 3)
    assert proxy.requests_to("archive") == 3  # The browser's preflight, and two tries.


def test_the_manuals_button_has_at_most_ten_lines_and_compiles(consumer):
    component = re.search(r"```tsx\n(.*?)```", (REPOSITORY / "docs/typescript.md").read_text(), re.DOTALL)[1]
    assert len(component.splitlines()) <= 10
    (consumer / "manual.tsx").write_text(component)
    compiler = subprocess.run([consumer / "node_modules/.bin/tsc"], cwd=consumer, capture_output=True, text=True)
    assert compiler.returncode == 0, compiler.stdout
