"""Reading, searching, copying and downloading a log of real size."""

import asyncio
from pathlib import Path

from playwright.async_api import expect

from tests.system.console.tabs import button, lines, open_tab

LOG = [f"line {number}" for number in range(1, 100_001)]
LOG[30_000] = "npm error <b>Cannot</b> find module"
LOG[30_001] = "wide " + "漢字\t" * 150
LOG[30_002] = "long " + "0123456789" * 100
LOG[70_000] = "Error: a later one"


def line(tab, number):
    return tab.locator(f'.log .line:has([data-number="{number}"])')


async def copied(tab):
    await tab.keyboard.press("Control+c")
    return await tab.evaluate("navigator.clipboard.readText()")


async def test_a_log_of_100000_lines(console, browser, cluster, replica):
    await browser.grant_permissions(["clipboard-read", "clipboard-write"])
    cluster.orchestrator.hold_builds = True
    (build := await cluster.build_of(deployment := await replica.publish())).say(*LOG)
    build.fail()
    await replica.ended(deployment.id)

    # A download that is asked for before the log has come waits for all of it, and so does a link to a line.
    may_load = asyncio.Event()

    async def hold(route):
        await may_load.wait()
        await route.continue_()

    await browser.route("**/WatchDeployment", hold)
    tab = await open_tab(browser, f"{console.url}/apps/shop?deployment={deployment.id}&line=90000")
    log, search = tab.get_by_role("group", name="Deployment log"), tab.get_by_label("Filter lines")
    async with tab.expect_download(timeout=200_000) as download:
        await button(tab, "Download").click()
        await expect(tab.get_by_text("Loading the rest of the log")).to_be_visible()
        may_load.set()
    assert Path(await (await download.value).path()).read_text().splitlines() == LOG
    await expect(line(tab, 90_000)).to_be_in_viewport()
    await expect(line(tab, 90_000)).to_have_attribute("aria-current", "location")

    # A filter highlights its matches, and a match's link leads to the lines around it.
    await search.fill("LINE 5432")
    await expect(lines(tab)).to_have_text(["line 5432", *(f"line 5432{digit}" for digit in range(10))])
    await expect(log.locator("mark")).to_have_text(["line 5432"] * 11)
    await expect(tab.get_by_text("11 of 100,000 lines")).to_be_visible()
    await line(tab, 54_321).get_by_role("link").click()
    await expect(tab).to_have_url(f"{console.url}/apps/shop?deployment={deployment.id}&line=54321")
    await search.fill("")
    await expect(line(tab, 54_320)).to_be_in_viewport()
    await line(tab, 54_321).get_by_role("link").press("ArrowDown")
    await tab.keyboard.press("Enter")
    await expect(line(tab, 54_322)).to_have_attribute("aria-current", "location")

    # The first error is found although the filter hides it, and stays in view when long lines stop wrapping.
    await search.fill(".*")
    await expect(tab.get_by_text("No line matches the filter.")).to_be_visible()
    await button(tab, "First error").click()
    await expect(line(tab, 30_001)).to_be_in_viewport()
    await expect(line(tab, 30_001)).to_have_text(LOG[30_000])
    await expect(line(tab, 30_003)).not_to_have_css("height", "20px")
    assert await log.evaluate("log => log.scrollWidth === log.clientWidth")
    await button(tab, "Wrap lines").click()
    await expect(line(tab, 30_003)).to_have_css("height", "20px")
    await expect(line(tab, 30_001)).to_be_in_viewport()
    await button(tab, "Wrap lines").click()

    # A copy has every line between the ends of the selection, although few of them are in the page.
    await line(tab, 29_999).click(position={"x": 400, "y": 10})
    await log.evaluate("log => log.scrollBy(0, 800_000)")
    await line(tab, 69_999).click(position={"x": 400, "y": 10}, modifiers=["Shift"])
    assert (await copied(tab)).split("\n") == ["", *LOG[29_999:69_999]]
    await log.press("Control+a")
    assert (await copied(tab)).split("\n") == LOG
    assert await lines(tab).count() < 200
    await search.fill("error")
    await expect(lines(tab)).to_have_count(2)
    await log.press("Control+a")
    assert (await copied(tab)).split("\n") == [LOG[30_000], LOG[70_000]]
    await button(tab, "Copy the log").click()
    await expect(tab.get_by_text("Copied 100,000 lines.")).to_be_visible()
    assert (await tab.evaluate("navigator.clipboard.readText()")).splitlines() == LOG


async def test_the_newest_line_stays_in_view_until_the_user_scrolls_or_selects(console, browser, cluster, replica):
    cluster.orchestrator.hold_builds = True
    build = await cluster.build_of(await replica.publish())
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    log = tab.get_by_role("group", name="Deployment log")

    async def print_up_to(number):
        build.say(*LOG[len(build.lines) : number])
        await expect(tab.get_by_text(f"{number} lines")).to_be_visible()
        await log.scroll_into_view_if_needed()

    await print_up_to(200)
    await expect(line(tab, 200)).to_be_in_viewport()
    await log.press("Home")
    await expect(line(tab, 1)).to_be_in_viewport()
    await print_up_to(400)
    await expect(line(tab, 1)).to_be_in_viewport()
    await button(tab, "Jump to the end").click()
    await print_up_to(600)
    await expect(line(tab, 600)).to_be_in_viewport()

    await line(tab, 599).get_by_text("line 599").select_text()
    await print_up_to(800)
    await expect(line(tab, 599)).to_be_in_viewport()
    assert await tab.evaluate("getSelection().toString()") == "line 599"
    await log.press("End")
    await expect(line(tab, 800)).to_be_in_viewport()

    await tab.get_by_label("Filter lines").fill("line 80")
    build.say("line 80 again", "other")
    await expect(lines(tab)).to_have_text(["line 80", "line 800", "line 80 again"])
    await expect(button(tab, "First error")).to_be_hidden()

    # An app's output is replaced whole, but not while the user is reading further up.
    cluster.orchestrator.output = LOG[:100]
    cluster.orchestrator.let_go()
    await tab.get_by_role("tab", name="App output").click()
    await expect(lines(tab).last).to_have_text("line 100")
    await tab.get_by_role("group", name="App output").press("Home")
    await expect(button(tab, "Jump to the end")).to_be_visible()
    cluster.orchestrator.output = LOG[50:150]
    for _ in range(2):
        await tab.wait_for_event("request", lambda request: request.url.endswith("/GetAppOutput"))
    await expect(lines(tab).first).to_have_text("line 1")
    await button(tab, "Jump to the end").click()
    await expect(lines(tab).last).to_have_text("line 150")
