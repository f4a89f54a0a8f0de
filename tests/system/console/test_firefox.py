"""The parts of the console that depend most on the browser, in Firefox. The other tests use Chromium."""

import shutil

from tests.support.cluster import TOKEN
from tests.support.waiting import eventually
from tests.system.console.firefox import CONTROL, ENTER, HOME, open_firefox

LOG = [f"line {number}" + " long" * 60 * (number % 100 == 0) for number in range(1, 20_001)]
LOG[5000] = "npm error code 1"

RECORD_ERRORS_AND_PASTES = """
const recorded = (document.body.recorded = { errors: [] });
addEventListener("error", ({ message }) => recorded.errors.push(message));
addEventListener("unhandledrejection", ({ reason }) => recorded.errors.push(String(reason)));
addEventListener("securitypolicyviolation", ({ violatedDirective }) => recorded.errors.push(violatedDirective));
addEventListener("paste", (event) => {
  recorded.pasted = event.clipboardData.getData("text/plain");
  event.preventDefault();
});
"""
IS_IN_VIEW = """
const line = document.querySelector(`.line:has([data-number="${arguments[0]}"])`)?.getBoundingClientRect();
const view = document.querySelector(".scroller")?.getBoundingClientRect();
return Boolean(line && line.top >= view.top && line.bottom <= view.bottom);
"""


async def test_a_user_signs_in_publishes_an_archive_reads_its_log_and_finds_the_app(console, cluster, site, tmp_path):
    cluster.orchestrator.hold_builds = True
    async with open_firefox(tmp_path / "firefox") as firefox:

        async def sees_line(number):
            await eventually(lambda: firefox.run(IS_IN_VIEW, number), interval=0.1)

        await firefox.command("url", url=console.url)
        await firefox.run(RECORD_ERRORS_AND_PASTES)
        await firefox.type("[type=password]", TOKEN + ENTER)
        # Firefox's WebDriver cannot choose a folder.
        await firefox.type("[type=file][accept]", shutil.make_archive(site, "zip", site))
        await firefox.find(".chosen", "My Shop")
        await firefox.click("button[type=submit]", "Publish")
        (build,) = (await eventually(lambda: cluster.orchestrator.builds)).values()
        assert build.request.claim.project_id == "my-shop"

        build.say(*LOG[:100])
        await sees_line(100)
        await console.stop()
        build.say(*LOG[100:])
        await console.start()
        await sees_line(len(LOG))
        await firefox.type(".scroller", HOME)
        await sees_line(1)
        await firefox.click("button", "First error")
        await sees_line(5001)

        await firefox.type(".scroller", CONTROL + "ac")
        await firefox.type(".log-filter input", CONTROL + "v")
        assert (await firefox.run("return document.body.recorded.pasted")).split("\n") == LOG
        await firefox.type(".log-filter input", "LINE 1234")
        await firefox.find(".log-foot", "11 of 20,000 lines")
        await firefox.find(".line mark", "line 1234")
        await firefox.click("[aria-label=Download]")
        await eventually(lambda: [file.read_text().splitlines() for file in firefox.downloads.glob("*.log")] == [LOG])

        cluster.orchestrator.let_go()
        await firefox.find(".deployment[data-state=succeeded]")
        await firefox.click("a.crumb")
        await firefox.find(".apps li", "my-shop.localhostLive")
        await firefox.type(".app-search input", "blog")
        await firefox.find("h2", "No app matches")
        assert await firefox.run("return document.body.recorded.errors") == []
