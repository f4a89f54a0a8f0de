"""Real Chromium, and what a person does with the console in it."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.cluster import TOKEN
from tests.support.programs import need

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


async def shows(tab, deployment_id, state):
    await expect(tab.locator(f'.deployment[data-id="{deployment_id}"]')).to_have_attribute("data-state", state)


def lines(tab):
    return tab.locator(".log:visible .line")
