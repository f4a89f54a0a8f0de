"""What the user asked for is never lost or changed, whatever happens before it is published."""

import asyncio
import re
import shutil

from playwright.async_api import expect

from shiponce.dev.service import is_listening
from shiponce.v1.deployment_pb2 import Failure
from tests.support.cluster import TOKEN
from tests.support.sources import write
from tests.support.waiting import eventually
from tests.system.console.tabs import (
    button,
    choose,
    confirm,
    lines,
    link,
    notice,
    nth_deployment,
    open_tab,
    press_publish,
    shows,
)


async def hold_uploads(tab):
    """Returns a queue of the tab's uploads, each of which waits for its `continue_()`."""
    held = asyncio.Queue()
    await tab.route("**/api/sources/archive", held.put_nowait)
    return held


def zipped(folder):
    return folder.with_name(shutil.make_archive(folder, "zip", folder).rpartition("/")[2])


async def test_a_new_app_goes_to_the_name_that_was_pressed_and_replaces_nothing_unasked(
    console, browser, replica, sdk, site, tmp_path
):
    blog = await replica.deploy("blog")
    write(other := tmp_path / "blog", {"index.html": "another site"})
    tab = await open_tab(browser, console.url)
    uploads, archive = await hold_uploads(tab), zipped(site)
    await choose(tab, archive)
    await button(tab, "Publish").click()
    upload = await uploads.get()
    await choose(tab, other)
    await tab.get_by_label("Name").fill("blog")
    await expect(notice(tab, "Uploading My Shop.zip to my-shop")).to_be_visible()
    await upload.continue_()
    mine = await nth_deployment(sdk, "my-shop", 1)
    await shows(tab, mine.id, "succeeded")
    assert mine.source == await sdk.upload(archive)
    assert (await replica.app("blog")).live_deployment_id == blog.id

    # What was chosen during the upload is still there. An app that someone makes during the next one is kept too.
    await link(tab, "Apps").click()
    await expect(tab.locator(".chosen")).to_contain_text("blog")
    await choose(tab, archive)
    await tab.get_by_label("Name").fill("wiki")
    await button(tab, "Publish").click()
    upload = await uploads.get()
    await replica.deploy("wiki")
    await upload.continue_()
    await button(notice(tab, "wiki exists already"), "Cancel").click()
    await expect(tab.locator(".chosen")).to_contain_text("My Shop.zip")
    assert (await nth_deployment(sdk, "wiki", 1)).requested_by != "console"


async def test_the_files_stay_after_a_failed_call_and_a_lost_race(console, browser, orchestrator, replica, sdk, site):
    await replica.deploy()
    await replica.FreezeApp(project_id="shop")
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    await button(tab, "Publish").click()
    await expect(tab.get_by_role("alert")).to_contain_text("Nothing was published")

    await replica.UnfreezeApp(project_id="shop")
    orchestrator.hold_builds = True
    theirs = await replica.publish(source="theirs")
    await button(tab, "Try again").click()
    await expect(tab.get_by_text("Already publishing")).to_be_visible()
    orchestrator.let_go()
    await shows(tab, theirs.id, "succeeded")
    await expect(tab.locator(".chosen")).to_contain_text(site.name)
    await button(tab, "Publish mine now").click()
    assert (await nth_deployment(sdk, "shop", 3)).source == await sdk.upload(site)
    await expect(tab.locator(".chosen")).to_contain_text("The last source")


async def test_publish_says_that_its_files_were_rolled_back(console, browser, replica, sdk):
    await replica.deploy(source="good")
    await replica.deploy(source="bad")
    rollback = await replica.run("RollbackApp")
    await replica.ended((await replica.preview(source="proposed")).id)
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await expect(tab.locator(".chosen .id")).to_have_text("bad")
    await button(tab, "Publish").click()
    await confirm(tab, "Cancel", says=re.compile("This publishes bad, .* which were rolled back"))

    await button(notice(tab, "These files were rolled back"), "Use the live files").click()
    await expect(tab.locator(".chosen")).to_contain_text(f"The source of {rollback.id[-7:]}")
    await expect(tab.get_by_text("a new preview removes the oldest")).to_be_visible()
    await button(tab, "Publish").click()
    assert (await nth_deployment(sdk, "shop", 5)).source.reference == "good"
    await expect(tab.locator(".chosen .id")).to_have_text("good")
    await expect(notice(tab, "rolled back")).to_have_count(0)


async def test_removing_the_files_or_reloading_during_the_upload_publishes_nothing(
    console, browser, replica, sdk, site
):
    await replica.deploy()
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    uploads, archive = await hold_uploads(tab), zipped(site)
    for name in ("Remove these files", "Stop"):
        await choose(tab, archive)
        await button(tab, "Publish").click()
        await uploads.get()
        async with tab.expect_event("requestfailed", lambda request: request.url.endswith("/archive")):
            await button(tab, name).click()
        await expect(tab.locator(".intent .notice")).to_have_count(0)

    await button(tab, "Publish").click()
    await uploads.get()
    warnings = []
    tab.on("dialog", lambda dialog: warnings.append(dialog.type) or dialog.accept())
    await tab.reload()
    await expect(notice(tab, "Nothing was published")).to_contain_text("reloaded before My Shop.zip had been uploaded")
    assert warnings == ["beforeunload"]
    assert len([each async for each in sdk.deployments("shop")]) == 1


async def test_a_pending_publish_outlasts_a_sign_in_but_not_a_sign_out(
    console, browser, orchestrator, replica, sdk, site
):
    async def end_the_sign_in_and_sign_in_again(key):
        await replica.RevokeKey(key_id=key.key_id)
        await expect(tab.get_by_text("Your sign-in has ended")).to_be_visible()
        new_key = await replica.with_key("PUBLISH", project_id="shop")
        await tab.get_by_label("Token or key").fill(new_key.secret)
        await tab.keyboard.press("Enter")
        return new_key

    orchestrator.hold_builds = True
    await replica.publish()
    key = await replica.with_key("PUBLISH", project_id="shop")
    tab = await open_tab(browser, f"{console.url}/apps/shop", key.secret)
    uploads, archive = await hold_uploads(tab), zipped(site)
    await choose(tab, archive)
    await button(tab, "Publish").click()
    await uploads.get()
    key = await end_the_sign_in_and_sign_in_again(key)
    await (await uploads.get()).continue_()
    await expect(tab.get_by_text("Already publishing")).to_be_visible()

    key = await end_the_sign_in_and_sign_in_again(key)
    await expect(tab.locator(".chosen")).to_contain_text(archive.name)
    await button(tab, "Publish mine next").click()
    mine = await nth_deployment(sdk, "shop", 2)
    assert (mine.source, mine.credential) == (await sdk.upload(archive), key.key_id)

    await button(await open_tab(browser, console.url, key.secret), "Sign out").click()
    await expect(button(tab, "Sign in")).to_be_visible()
    await eventually(lambda: tab.evaluate("sessionStorage.length === 0"))


async def test_a_valid_name_is_offered_and_the_files_stay(console, browser, sdk, site):
    tab = await open_tab(browser, console.url)
    await choose(tab, site)
    await tab.get_by_label("Name").fill("Ápi")
    await button(tab, "Publish").click()
    await button(tab, "Use api").click()
    await button(tab, "Publish").click()

    await expect(notice(tab, "is reserved")).to_be_visible()
    await expect(tab.get_by_label("Link name")).to_have_value("api-2")
    await tab.get_by_label("Link name").fill("www")
    await tab.keyboard.press("Enter")
    await expect(tab.get_by_label("Link name")).to_have_value("www-2")
    await tab.get_by_label("Link name").fill("Café Münch")
    await button(tab, "Use cafe-munch").click()
    await expect(tab.locator(".chosen")).to_contain_text(site.name)
    await button(tab, "Use this name").click()
    deployment = await nth_deployment(sdk, "api", 1)
    assert (deployment.slug, deployment.source) == ("cafe-munch", await sdk.upload(site))


async def test_a_file_that_is_added_later_is_included_or_the_form_says_when_it_read(console, browser, sdk, site):
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await tab.locator("input[webkitdirectory]").set_input_files(site)
    await expect(tab.locator(".chosen")).to_contain_text(re.compile(r"Read at \d+:\d\d:\d\d.* added since"))

    await button(tab, "Remove these files").click()
    await choose(tab, site)
    write(site, {"index.html": "edited", "added/later.css": "a {}"})
    at_the_press = await sdk.upload(site)
    await tab.route("**/api/sources/folder", lambda route: route.fulfill(status=413), times=1)
    await button(tab, "Publish").click()
    await expect(button(tab, "Try again")).to_be_visible()
    write(site, {"too-late.css": "b {}"})

    # After a reload on another page, the publish goes on at once, and not when its app is next opened.
    async with tab.expect_request("**/PublishKeepingLabels"):
        await tab.route("**/PublishKeepingLabels", lambda _: None, times=1)
        await button(tab, "Try again").click()
    await tab.goto(f"{console.url}/audit")
    assert (await nth_deployment(sdk, "shop", 1)).source == at_the_press


async def test_a_folder_named_dist_suggests_no_name(console, browser, site):
    write(site, {"dist/index.html": "built"})
    tab = await open_tab(browser, console.url)
    for folder, name in ((site, "my-shop"), (site / "dist", "")):
        await choose(tab, folder)
        await expect(tab.get_by_label("Name")).to_have_value(name)


async def test_your_own_outcome_stays_until_you_dismiss_it(console, browser, cluster, orchestrator, replica, sdk, site):
    async def publish_theirs():
        (await cluster.build_of(theirs := await replica.publish(source="theirs"))).finish()
        await expect(notice(tab, "not the latest")).to_contain_text(f"{theirs.id[-7:]} · Succeeded")
        return theirs

    orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    failed = await replica.get((await press_publish(tab))["deploymentId"])
    (await cluster.build_of(failed)).fail()
    await replica.ended(failed.id)
    await publish_theirs()
    await tab.reload()
    await shows(tab, failed.id, "failed")
    await expect(tab.get_by_text("This release is live")).to_have_count(0)

    await button(notice(tab, "Your publish failed"), "Try again").click()
    cancelled = await nth_deployment(sdk, "shop", 3)
    assert cancelled.source == failed.source
    await replica.CancelDeployment(deployment_id=cancelled.id)
    theirs = await publish_theirs()
    await shows(tab, cancelled.id, "cancelled")
    await expect(button(notice(tab, "Your publish was cancelled"), "Try again")).to_be_visible()
    await button(tab, "Dismiss").click()
    await shows(tab, theirs.id, "succeeded")


async def test_a_release_step_that_was_cut_off_is_not_run_again_with_one_click(
    console, browser, cluster, orchestrator, replica, sdk, site
):
    orchestrator.hold_releases = True
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await choose(tab, site)
    deployment = await replica.get((await press_publish(tab))["deploymentId"])
    cut_off = Failure(kind="FAILURE_KIND_PLATFORM", message="It ran out of time.", release_step_cut_off=True)
    (await cluster.release_of(deployment)).finish(failure=cut_off)
    await expect(notice(tab, "Your publish failed")).to_contain_text("Check the app's data")
    await expect(tab.locator(".outcome")).to_contain_text("The release step was cut off")
    await expect(tab.get_by_role("region", name="History")).to_contain_text("Failed")
    await expect(button(tab, "Try again").or_(tab.get_by_text("Publish again unchanged"))).to_have_count(0)

    await button(tab, "Publish").click()
    await confirm(tab, "Cancel", says="a migration may be half done")

    await link(tab, "Apps").click()
    await choose(tab, site)
    await tab.get_by_label("Name").fill("shop")
    await button(tab, "Publish").click()
    await button(notice(tab, "a migration may be half done"), "I have checked the data").click()
    (await cluster.release_of(await nth_deployment(sdk, "shop", 2))).finish()

    await expect(tab.get_by_text("This release is live")).to_be_visible()
    await button(tab, "Create preview").click()
    preview = await nth_deployment(sdk, "shop", 3)
    (await eventually(lambda: orchestrator.previews.get(preview.id))).finish(failure=cut_off)
    await expect(button(notice(tab, "Your preview failed"), "Try again")).to_be_visible()
    await expect(tab.locator(".outcome")).to_contain_text("the live data is untouched")


async def test_the_log_that_is_being_read_stays_when_someone_publishes(console, browser, replica):
    shown = await replica.deploy()
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    for start_reading in (lines(tab).first.click, tab.locator(".entry").first.click):
        await shows(tab, shown.id, "succeeded")
        await start_reading()
        newer = await replica.deploy()
        await expect(notice(tab, "not the latest")).to_contain_text(newer.id[-7:])
        await shows(tab, shown.id, "succeeded")
        await link(tab, "Show it").click()
        shown = newer


async def test_a_watch_link_does_not_replace_a_sign_in_that_may_publish(console, browser, replica, sdk):
    await replica.deploy()
    watch, publish = [(await sdk.create_token("shop", scope)).token for scope in ("watch", "publish")]
    tab = await open_tab(browser, f"{console.url}/apps/shop", publish)
    other = await browser.new_page()
    for answer, scope in (("Cancel", "shop · can publish"), ("Switch", "shop · can watch")):
        await other.goto(f"{console.url}/apps/shop#token={watch}")
        await confirm(other, answer, says="signed in as “shop · can publish”")
        for each in (other, tab):
            await expect(each.locator(".scope")).to_have_text(scope)

    # A link that takes nothing away needs no question.
    await other.goto(f"{console.url}/apps/shop#token={TOKEN}")
    await expect(tab.locator(".scope")).to_have_text("All projects")


CRASHES_WHEN_ASKED = """
import http.server, os, pathlib, sys
crashed = pathlib.Path("data/crashed")
if crashed.exists():
    sys.exit("still broken")

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        if self.path == "/crash":
            crashed.touch()
            print("out of widgets", flush=True)
            os._exit(3)

http.server.HTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
"""


async def test_a_crashed_server_shows_its_state_and_last_output(stack, browser, site):
    write(site, {"server.py": CRASHES_WHEN_ASKED, "shiponce.toml": 'start = "python3 server.py"\ndata = "data"\n'})
    console = stack.add("console", is_ready=is_listening)
    await asyncio.to_thread(console.start)
    tab = await open_tab(browser, f"http://{console.address}/apps/shop", stack.token)
    await choose(tab, site)
    await shows(tab, (await press_publish(tab))["deploymentId"], "succeeded")
    await tab.get_by_role("tab", name="App output").click()
    await expect(tab.locator(".health")).to_contain_text("Running")

    await asyncio.to_thread(stack.get, "shop", "/crash")
    await expect(tab.locator(".health")).to_contain_text(re.compile("Restarting.*It has crashed"))
    await expect(lines(tab).filter(has_text="still broken").last).to_be_visible()
    await expect(tab.get_by_text("static site")).to_have_count(0)
