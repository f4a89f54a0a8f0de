"""What a tab shows of a build, whatever happens to its connection."""

from pathlib import Path

from playwright.async_api import expect

from shiponce.v1.publish_pb2 import WatchDeploymentRequest
from tests.system.console.tabs import button, lines, link, open_tab, shows

RECORD_STATES = """
window.seen = new Set();
new MutationObserver(() => {
  for (const card of document.querySelectorAll(".deployment[data-state]")) seen.add(card.dataset.state);
  if (document.querySelector(".busy")) seen.add("something spins");
}).observe(document, { subtree: true, childList: true, attributes: true });
"""


async def test_an_idle_tab_follows_and_resumes_by_sequence(console, browser, cluster, orchestrator, replica):
    orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await expect(tab.get_by_text("Nothing published yet")).to_be_visible()
    deployment = await replica.publish()
    (build := await cluster.build_of(deployment)).say("one")
    await expect(lines(tab)).to_have_text(["one"])
    place = (await replica.get(deployment.id)).last_sequence

    async with tab.expect_request("**/WatchDeployment") as resumed:
        await console.stop()
    # Connect puts five bytes before each message of a stream.
    assert WatchDeploymentRequest.FromString((await resumed.value).post_data_buffer[5:]).after_sequence == place
    await expect(tab.get_by_text("Reconnecting")).to_be_visible()
    build.say("two")
    await console.start()
    await expect(lines(tab)).to_have_text(["one", "two"])
    await expect(tab.get_by_text("Reconnecting")).to_be_hidden()

    await replica.stop()
    await expect(tab.get_by_text("Reconnecting")).to_be_visible()
    build.say("three")
    await cluster.replica(publish_address=replica.address)
    await expect(lines(tab)).to_have_text(["one", "two", "three"])

    await tab.reload()
    orchestrator.let_go()
    await shows(tab, deployment.id, "succeeded")
    await expect(lines(tab)).to_have_text(["one", "two", "three", "releasing"])


async def test_a_tab_that_missed_a_whole_run_shows_what_ended_last(console, browser, cluster, orchestrator, replica):
    orchestrator.hold_builds = True
    first = await replica.publish()
    second = await replica.publish(source="v2", on_conflict="CONFLICT_POLICY_QUEUE")
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await shows(tab, first.id, "building")
    await console.stop()
    orchestrator.let_go()
    await replica.ended(second.id)
    await console.start()
    await shows(tab, second.id, "succeeded")

    orchestrator.hold_builds = True
    third = await replica.publish()
    newest = await replica.publish(source="v2", on_conflict="CONFLICT_POLICY_QUEUE")
    await replica.CancelDeployment(deployment_id=newest.id)
    await expect(tab.get_by_role("region", name="History")).to_contain_text("Cancelled")
    (await cluster.build_of(third)).fail("No index.html.")
    await shows(tab, third.id, "failed")


async def test_a_long_log_is_whole_in_few_elements_and_never_runs_again(console, browser, cluster, replica):
    cluster.orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    deployment, log = await replica.publish(), [f"line {number}" for number in range(1, 100_001)]
    (build := await cluster.build_of(deployment)).say(*log)
    await expect(lines(tab).last).to_have_text("line 100000", timeout=200_000)
    await expect(lines(tab).last).to_be_in_viewport()
    assert await lines(tab).count() < 200

    await tab.get_by_role("group", name="Deployment log").press("Home")
    await expect(lines(tab).first).to_have_text("line 1")
    await expect(lines(tab).first).to_be_in_viewport()
    build.say("the end")
    build.fail()
    await shows(tab, deployment.id, "failed")
    await expect(lines(tab).first).to_have_text("line 1")
    await expect(lines(tab).first).to_be_in_viewport()
    await button(tab, "Jump to the end").click()
    await expect(lines(tab).last).to_have_text("the end")
    await expect(lines(tab).last).to_be_in_viewport()

    await tab.add_init_script(RECORD_STATES)
    await tab.reload()
    await expect(lines(tab).last).to_have_text("the end", timeout=200_000)
    assert await tab.evaluate("[...seen]") == ["failed"]
    await tab.get_by_label("Filter lines").fill("LINE 54321")
    await expect(lines(tab)).to_have_text(["line 54321"])
    async with tab.expect_download() as download:
        await button(tab, "Download").click()
    assert Path(await (await download.value).path()).read_text().splitlines() == [*log, "the end"]


async def test_text_from_a_build_stays_text(console, browser, cluster, orchestrator, replica):
    orchestrator.hold_builds = orchestrator.hold_releases = True
    deployment = await replica.publish(source="<i>v1</i>", requested_by="<u>me</u>")
    (build := await cluster.build_of(deployment)).say("<img src=x>", "\x1b[1;31mred\x1b[0m\x1b]0;title\x07", "a\u202eb")
    build.finish()
    (await cluster.release_of(deployment)).finish(url="javascript:alert(1)")
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await shows(tab, deployment.id, "succeeded")
    await expect(lines(tab)).to_have_text(["<img src=x>", "red", "a\ufffdb"])
    await expect(tab.locator(".card-head dd")).to_contain_text(["<i>v1</i>", "<u>me</u>"])
    await expect(tab.locator("main :is(img, i, u, [href^=javascript])")).to_have_count(0)


async def test_more_tabs_than_the_browser_has_connections_all_follow(console, browser, cluster, orchestrator, replica):
    orchestrator.hold_builds = True
    deployment = await replica.publish()
    tabs = [await open_tab(browser, f"{console.url}/apps/shop") for _ in range(7)]
    (await cluster.build_of(deployment)).say("one")
    for tab in tabs:
        await expect(lines(tab)).to_have_text(["one"])
    await button(tabs[-1], "Cancel deployment").click()
    for tab in tabs:
        await shows(tab, deployment.id, "cancelled")


async def test_an_expired_log_and_a_missing_deployment_are_explained(console, browser, cluster, replica):
    deployment = await replica.deploy()
    await replica.deploy()
    await cluster.expire_logs(deployment)
    tab = await open_tab(browser, f"{console.url}/apps/shop?deployment={deployment.id}")
    await expect(tab.get_by_text("This log is no longer kept.")).to_be_visible()
    await tab.goto(f"{console.url}/apps/shop?deployment=none")
    await link(tab, "Show the latest").click()
    await expect(tab.get_by_text("This release is live")).to_be_visible()
    await tab.goto(f"{console.url}/apps/50%E0")
    await expect(tab.get_by_text("This app cannot be shown")).to_be_visible()


async def test_a_phone_gets_no_sideways_scroll(console, browser, cluster, orchestrator, replica):
    name, orchestrator.hold_builds = "a" * 63, True
    await replica.publish(name)
    queued = await replica.publish(name, source="s" * 500, requested_by="r" * 200, on_conflict="CONFLICT_POLICY_QUEUE")
    orchestrator.let_go()
    await replica.ended(queued.id)
    tab = await open_tab(browser, console.url)
    await tab.set_viewport_size({"width": 360, "height": 740})
    for path, last in (("/", ".apps li"), (f"/apps/{name}", ".line"), (f"/apps/{name}/audit", ".rows li")):
        await tab.goto(console.url + path)
        await expect(tab.locator(last).first).to_be_visible()
        assert await tab.evaluate("document.documentElement.scrollWidth") <= 360
        await expect(tab.locator("[aria-current=page]")).to_be_in_viewport(ratio=1)
