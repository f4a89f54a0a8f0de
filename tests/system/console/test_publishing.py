"""Publishing, cancelling and rolling back, in a browser."""

import shutil

from playwright.async_api import expect

from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM
from tests.system.console.tabs import (
    button,
    choose,
    confirm,
    drop,
    lines,
    link,
    nth_deployment,
    open_tab,
    press_publish,
    shows,
)


async def test_a_dropped_folder_becomes_a_new_app_packed_as_the_sdk_packs_it(console, browser, sdk, site):
    files = {".gitignore": "\ufeff*.env\r\nnode_modules/\r\n", "a.env": "secret", "node_modules/x/y.js": "secret"}
    files |= {".git/config": "secret", "ü 日本/.gitignore": "!kept.env", "ü 日本/kept.env": "1", "empty": ""}
    for name, text in (files | {f"many/{number}": "x" * number for number in range(300)}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    tab = await open_tab(browser, console.url)
    await expect(tab.get_by_text("Publish your first app")).to_be_visible()

    await choose(tab, site)
    await expect(tab.locator(".chosen")).to_contain_text("305 files, 44.9 kB · 2 ignored")
    await expect(tab.get_by_label("Name")).to_have_value("my-shop")
    await tab.keyboard.press("Enter")

    deployment = await nth_deployment(sdk, "my-shop", 1)
    assert (deployment.source, deployment.requested_by) == (await sdk.upload(site), "console")
    await shows(tab, deployment.id, "succeeded")
    await expect(tab.locator(".page-head a.site")).to_have_attribute("href", "http://my-shop.localhost")
    await link(tab, "Apps").click()
    await expect(tab.locator(".apps li")).to_contain_text(["my-shop.localhostLive"])

    # The same name again would replace a live app, so it asks. The folder picker packs as a drop does.
    await tab.locator("input[webkitdirectory]").set_input_files(site)
    await expect(tab.get_by_label("Name")).to_have_value("my-shop")
    await button(tab, "Publish").click()
    await button(tab, "Replace").click()
    assert (await nth_deployment(sdk, "my-shop", 2)).source == deployment.source


async def test_bad_files_and_a_taken_link_name_say_what_to_do(console, browser, replica, sdk, site, tmp_path):
    await replica.deploy("other", slug="shop")
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    (notes := tmp_path / "notes.txt").write_text("hello")
    await drop(tab, notes)
    await expect(tab.get_by_role("alert")).to_contain_text("notes.txt is not a folder")

    await tab.locator("input[webkitdirectory]").set_input_files(site)
    await expect(tab.locator(".chosen")).to_contain_text(site.name)
    (site / "index.html").write_text("edited after it was chosen")
    await button(tab, "Publish").click()
    await expect(tab.get_by_role("alert")).to_contain_text("The files have changed")

    shutil.make_archive(tmp_path / "shop", "zip", site)
    await choose(tab, tmp_path / "shop.zip")
    await button(tab, "Publish").click()
    await tab.get_by_label("Link name").fill("Shop-2")
    await button(tab, "Use this name").click()
    deployment = await nth_deployment(sdk, "shop", 1)
    assert (deployment.slug, deployment.source) == ("shop-2", await sdk.upload(tmp_path / "shop.zip"))


async def test_a_refused_tab_with_other_files_follows_and_can_queue_them(
    console, browser, orchestrator, replica, sdk, site
):
    orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    winner = await replica.publish()
    await choose(tab, site)
    await button(tab, "Publish").click()
    await expect(tab.get_by_text("Already publishing")).to_be_visible()
    await expect(tab.get_by_role("alert")).to_have_count(0)

    await tab.reload()
    await button(tab, "Publish mine next").click()
    await expect(tab.get_by_text("Your files are next")).to_be_visible()
    await shows(tab, winner.id, "building")
    orchestrator.let_go()
    mine = await nth_deployment(sdk, "shop", 2)
    assert mine.source == await sdk.upload(site)
    await shows(tab, mine.id, "succeeded")
    await expect(tab.locator(".notices .notice")).to_have_count(0)


async def test_the_offer_to_queue_is_for_the_files_that_were_refused_last(
    console, browser, orchestrator, replica, sdk, site
):
    orchestrator.hold_builds = True
    await replica.publish()
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    for text in ("first try", "second try"):
        (site / "index.html").write_text(text)
        await choose(tab, site)
        await press_publish(tab)
        await expect(tab.get_by_text("Already publishing")).to_be_visible()
    await button(tab, "Publish mine next").click()
    assert (await nth_deployment(sdk, "shop", 2)).source == await sdk.upload(site)

    (site / "index.html").write_text("urgent")
    await press_publish(tab)
    await button(tab, "Replace it").click()
    await confirm(tab, "Replace it", says="It is cancelled")
    mine = await nth_deployment(sdk, "shop", 3)
    assert ((await replica.app()).running_deployment_id, mine.source) == (mine.id, await sdk.upload(site))


async def test_a_tab_whose_files_are_replaced_is_told(console, browser, orchestrator, replica, sdk, site):
    orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    await button(tab, "Publish").click()
    mine = await nth_deployment(sdk, "shop", 1)
    await shows(tab, mine.id, "building")
    theirs = await replica.publish(on_conflict="CONFLICT_POLICY_REPLACE")
    await shows(tab, theirs.id, "building")
    await expect(tab.get_by_text("A newer publish replaced yours")).to_be_visible()

    await tab.reload()
    await button(tab, "Publish mine next").click()
    orchestrator.let_go()
    again = await nth_deployment(sdk, "shop", 3)
    assert again.source == mine.source
    await shows(tab, again.id, "succeeded")
    await expect(tab.locator(".notices .notice")).to_have_count(0)

    await replica.deploy(source="v2")
    orchestrator.hold_builds = True
    await choose(tab, site)
    await press_publish(tab)
    await replica.run("ForceRollbackApp")
    await expect(tab.get_by_text("An operator's rollback stopped your publish")).to_be_visible()
    await button(tab, "Publish mine now").click()
    await confirm(tab, "Cancel", says="Publishing may undo it")


async def test_publish_again_cancel_fail_and_roll_back(console, browser, cluster, orchestrator, replica, sdk):
    first = await replica.deploy(source="v1")
    await replica.deploy(source="v2", labels={"team": "web"})
    orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await expect(tab.locator(".chosen")).to_contain_text("v2")

    await button(tab, "Publish").click()
    again = await nth_deployment(sdk, "shop", 3)
    assert (again.source.reference, again.labels) == ("v2", {"team": "web"})
    await button(tab, "Cancel deployment").click()
    await shows(tab, again.id, "cancelled")
    await button(tab, "Dismiss").click()

    (await cluster.build_of(await replica.publish())).fail("no <b>disk</b>", FAILURE_KIND_PLATFORM)
    await expect(tab.get_by_role("alert")).to_contain_text("not your app. Publish again unchanged.no <b>disk</b>")

    await button(tab, f"Roll back to {first.id[-7:]}").press("Enter")
    await tab.keyboard.press("Tab")
    await tab.keyboard.press("Enter")
    rollback = await nth_deployment(sdk, "shop", 5)
    assert rollback.restored_deployment_id == first.id
    await shows(tab, rollback.id, "succeeded")


async def test_history_pages_and_a_picked_deployment_stays(console, browser, orchestrator, replica):
    oldest, *_ = [await replica.deploy(source=f"v{number}") for number in range(22)]
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await button(tab, "Show older").click()
    await expect(tab.locator(".entry")).to_have_count(22)
    await tab.locator(".entry").last.press("Enter")
    await shows(tab, oldest.id, "succeeded")
    await expect(tab.locator(".entry").last).to_be_focused()

    orchestrator.hold_builds = True
    running = await replica.publish()
    await expect(link(tab, "Follow it")).to_be_visible()
    await shows(tab, oldest.id, "succeeded")
    await link(tab, "Follow it").click()
    await shows(tab, running.id, "building")


async def test_the_running_apps_output_is_shown_and_kept_fresh(console, browser, orchestrator, replica):
    await replica.deploy()
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await tab.get_by_role("tab", name="Deployment log").press("ArrowRight")
    await expect(tab.get_by_role("tab", name="App output")).to_be_focused()
    await expect(tab.get_by_text("The live release has printed nothing")).to_be_visible()
    orchestrator.output = ["\x1b[32mlistening\x1b[0m", "GET /<script>"]
    await expect(lines(tab)).to_have_text(["listening", "GET /<script>"])


async def test_a_failed_delete_is_not_told_to_publish(console, browser, orchestrator, replica):
    await replica.deploy()
    orchestrator.fences["shop"] = 41
    await replica.ended((await replica.DeleteApp(project_id="shop")).deployment.id)
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await expect(tab.get_by_role("alert")).to_contain_text("not your app. Try the delete again.")


async def test_with_a_key_a_rollback_offers_todays_variables(console, browser, orchestrator, replica, sdk):
    await replica.UpdateApp(project_id="shop", tenant="acme")
    first = await replica.deploy(source="v1")
    await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "rotated"}])
    await replica.deploy(source="v2")
    key = await replica.with_key("PUBLISH", tenant="acme")
    tab = await open_tab(browser, f"{console.url}/apps/shop", key.secret)
    await expect(tab.locator(".scope")).to_have_text("acme · can publish")

    await button(tab, f"Roll back to {first.id[-7:]}").click()
    await tab.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    await expect(tab.locator(".notice.info")).to_contain_text("older values of KEY")
    await shows(tab, (await nth_deployment(sdk, "shop", 3)).id, "succeeded")
    await button(tab, "Use today's variables").click()
    again = await replica.ended((await nth_deployment(sdk, "shop", 4)).id)
    assert (again.restored_deployment_id, again.credential) == (first.id, key.key_id)
    assert orchestrator.releases[again.id].request.variables[0].value == "rotated"

    # The offer would undo a newer publish, so it ends with the release that it is about.
    newer = await replica.deploy(source="v3")
    await shows(tab, newer.id, "succeeded")
    await button(tab, f"Roll back to {first.id[-7:]}").click()
    await confirm(tab, "Roll back")
    await expect(button(tab, "Use today's variables")).to_be_visible()
    await replica.deploy(source="v4")
    await expect(button(tab, "Use today's variables")).to_have_count(0)
