"""The console as an operator runs it: behind nginx, and in front of replicas that come and go."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

from playwright.async_api import expect

from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.console.conftest import Console
from tests.system.console.tabs import button, choose, lines, open_browser, open_tab, shows
from tests.system.proxies.real_proxies import Nginx

RECORD_ALARMS = """
window.alarms = new Set();
new MutationObserver(() => {
  for (const each of document.querySelectorAll("[role=alert], [data-state=failed]")) alarms.add(each.textContent);
}).observe(document, { subtree: true, childList: true, attributes: true });
"""


async def test_behind_nginx_a_build_is_followed_through_a_handover_between_replicas(cluster, site, tmp_path):
    cluster.orchestrator.hold_builds = True
    # The second replica starts later, so the first one has both the build and the tab's streams.
    leaving = await cluster.replica()
    addresses = [leaving.address, free_address()]
    console = Console(SimpleNamespace(address=",".join(addresses)))
    proxy = Nginx(tmp_path / "nginx", addresses, console.address, {})
    async with AsyncExitStack() as on_exit:
        await console.start()
        on_exit.push_async_callback(console.stop)
        await proxy.start()
        on_exit.callback(proxy.kill)
        browser = await on_exit.enter_async_context(open_browser(ignore_https_errors=True))
        await browser.add_init_script(RECORD_ALARMS)

        tab = await open_tab(browser, proxy.console_url)
        await choose(tab, site)
        await button(tab, "Publish").click()
        [(deployment_id, build)] = (await eventually(lambda: cluster.orchestrator.builds)).items()
        build.say("before")
        await expect(lines(tab)).to_have_text(["before"])

        staying = await cluster.replica(publish_address=addresses[1], heartbeat_seconds=0.05)
        build.say("as it stops")
        await leaving.stop()
        build.say("after")
        await expect(lines(tab)).to_have_text(["before", "as it stops", "after"])
        await shows(tab, deployment_id, "building")
        assert (build.calls, len(staying.parts.ownership.claims)) == (2, 1)

        cluster.orchestrator.let_go()
        await shows(tab, deployment_id, "succeeded")
        await expect(tab.get_by_text("Reconnecting")).to_be_hidden()
        assert await tab.evaluate("[...alarms]") == []
        assert list(cluster.orchestrator.builds) == [deployment_id]

        # Addresses with a path or a query load through the proxy too.
        await tab.get_by_role("link", name="Link to line 1").click()
        await tab.reload()
        await expect(tab.locator(".line[aria-current]")).to_have_text("before")
        await tab.goto(f"{proxy.console_url}/?q=shop&state=live")
        await expect(tab.locator(".apps .name")).to_have_text(["my-shop"])
