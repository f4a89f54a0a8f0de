"""Real Chromium, and what a person does with the console in it."""

import base64
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from shiponce.v1.errors_pb2 import PublishInProgress
from shiponce.v1.publish_pb2 import PublishResponse
from tests.support.cluster import TOKEN
from tests.support.programs import need
from tests.support.waiting import eventually

# These only turn a hang into a failure.
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def open_browser(**options):
    """One profile, whose tabs share storage and connections. An uncaught error in any tab fails the test."""
    executable, errors = need("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=_QUIET)
        try:
            # Without a GPU, spinners would take most of a small machine.
            profile = await browser.new_context(reduced_motion="reduce", **options)
            profile.set_default_timeout(TIMEOUT_MS)
            profile.on("weberror", lambda error: errors.append(error.error))
            yield profile
        finally:
            await browser.close()
    assert not errors


async def open_tab(browser, url, token=TOKEN):
    tab = await browser.new_page()
    await tab.goto(f"{url}#token={token}")
    await expect(button(tab, "Sign out")).to_be_visible()
    return tab


def button(tab, name):
    return tab.get_by_role("button", name=name, exact=True)


def link(tab, name):
    return tab.get_by_role("link", name=name, exact=True)


def notice(tab, text):
    return tab.locator(".notice").filter(has_text=text)


async def confirm(tab, action, says=""):
    """Checks what the open dialog says, and presses its button."""
    await expect(tab.get_by_role("dialog")).to_contain_text(says)
    await button(tab.get_by_role("dialog"), action).click()


async def drop(tab, *paths):
    """As from the file manager: the page gets real entries of the disk."""
    await expect(tab.locator(".drop-zone")).to_be_visible()
    devtools = await tab.context.new_cdp_session(tab)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        await devtools.send("Input.dispatchDragEvent", {"type": step, "x": 150, "y": 150, "data": data})


async def choose(tab, path):
    await drop(tab, path)
    await expect(tab.locator(".chosen")).to_contain_text(path.name)


async def press_publish(tab):
    """Returns what the service answered."""
    async with tab.expect_response("**/PublishKeepingLabels") as waiting:
        await button(tab, "Publish").click()
    if (response := await waiting.value).ok:
        deployment = PublishResponse.FromString(await response.body()).deployment
        return {"started": True, "deploymentId": deployment.id, "sameInputs": True}
    [detail] = [each for each in (await response.json())["details"] if each["type"].endswith(".PublishInProgress")]
    running = PublishInProgress.FromString(base64.b64decode(detail["value"] + "=="))
    return {"started": False, "deploymentId": running.deployment_id, "sameInputs": running.same_inputs}


async def nth_deployment(sdk, project_id, number):
    """Waits until the app has exactly this many deployments, and returns the newest."""

    async def newest():
        apps = [app.project_id async for app in sdk.apps()]
        found = [each async for each in sdk.deployments(project_id)] if project_id in apps else []
        return len(found) == number and found[0]

    return await eventually(newest)


async def shows(tab, deployment_id, state):
    await expect(tab.locator(f'.deployment[data-id="{deployment_id}"]')).to_have_attribute("data-state", state)


def lines(tab):
    return tab.locator(".log:visible .line")
