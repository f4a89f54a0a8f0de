"""Checks every page with axe-core, in light and dark. It finds only the problems that a program can find."""

import pytest
from playwright.async_api import expect

from shiponce.v1.deployment_pb2 import Variable
from tests.support.typescript import npm
from tests.system.console.tabs import button, choose, lines, open_tab, shows

AXE = "axe-core@4.14.1"
FIND_VIOLATIONS = """async () => {
  const { violations, passes } = await axe.run();
  if (!passes.length) throw new Error("axe checked nothing.");
  return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


@pytest.fixture
def axe_script(tmp_path):
    npm(tmp_path, "install", "--prefix", ".", AXE)
    return tmp_path / "node_modules/axe-core/axe.min.js"


async def fill_with_one_of_everything(cluster, replica):
    """Returns a deployment of "shop" that failed, and one of "blog" that is building."""
    await replica.deploy()
    await replica.deploy(source="v2")
    await replica.ended((await replica.preview(source="v3")).id)
    await replica.run("AddDomain", host="shop.example")
    await replica.UpdateVariables(project_id="shop", set=[Variable(name="KEY", value="a secret")])
    await replica.UpdateApp(project_id="shop", tenant="acme")
    await replica.with_key("MANAGE", project_id="shop")
    cluster.orchestrator.data["shop"], cluster.orchestrator.output = b"data", ["listening"]
    await replica.deploy("docs")
    await replica.FreezeApp(project_id="docs", reason="A launch")
    await replica.run("SuspendApp", "docs", reason="Unpaid")

    cluster.orchestrator.hold_builds = True
    build = await cluster.build_of(failed := await replica.publish(source="v4"))
    build.say("npm run build", "npm error code 1")
    build.fail()
    await replica.ended(failed.id)
    return failed, await replica.publish("blog")


async def test_every_page_in_light_and_dark(console, browser, cluster, replica, site, axe_script):
    await browser.add_init_script(path=axe_script)
    found = {}

    async def check(name):
        await expect(tab.locator(".skeleton")).to_have_count(0)
        for scheme in ("light", "dark"):
            await tab.emulate_media(color_scheme=scheme)
            for violation in await tab.evaluate(FIND_VIOLATIONS):
                found.setdefault(violation, f"{name}, {scheme}")

    async def check_each_section():
        """Follows the page's own links, so that a new section is checked too."""
        links = tab.get_by_role("navigation", name="Sections").get_by_role("link")
        assert await links.count() > 2
        for link in (await links.all())[1:]:
            await link.click()
            await expect(link).to_have_attribute("aria-current", "page")
            await check(tab.url)

    tab = await open_tab(browser, console.url)
    await check("no apps")
    failed, building = await fill_with_one_of_everything(cluster, replica)
    await expect(tab.locator(".apps li")).to_have_count(3)
    await choose(tab, site)
    await check("apps")
    await check_each_section()

    await tab.goto(f"{console.url}/apps/blog")
    await shows(tab, building.id, "building")
    await check("building")
    await tab.goto(f"{console.url}/apps/docs")
    await expect(tab.get_by_text("Unpaid")).to_be_visible()
    await check("suspended")

    await tab.goto(f"{console.url}/apps/shop?deployment={failed.id}&line=1")
    await tab.get_by_label("Filter lines").fill("npm")
    await expect(tab.locator("mark")).to_have_count(2)
    await check("failed")
    await tab.get_by_role("tab", name="App output").click()
    await expect(lines(tab)).to_have_text(["listening"])
    await check("output")
    await check_each_section()
    await button(tab, "Delete").click()
    await expect(tab.get_by_role("dialog")).to_be_visible()
    await check("dialog")

    await tab.set_viewport_size({"width": 360, "height": 740})
    for path, last in (("/apps/shop", ".line"), ("/?q=nothing", ".empty"), ("/apps/50%E0", ".empty")):
        await tab.goto(console.url + path)
        await expect(tab.locator(last).first).to_be_visible()
        await check(f"{path} on a phone")
    await button(tab, "Sign out").click()
    await expect(button(tab, "Sign in")).to_be_visible()
    await check("sign-in")
    assert not found, "\n\n".join(f"{where}: {violation}" for violation, where in found.items())
