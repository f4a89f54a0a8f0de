"""The system's own Firefox, driven through geckodriver. Playwright works only with its own build of Firefox."""

import asyncio
import os
from contextlib import ExitStack, asynccontextmanager

import httpx2

from shiponce.dev.service import is_listening
from tests.support.daemons import daemon
from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.waiting import eventually

# WebDriver's codes for keys. A modifier stays down for the rest of the text that is typed.
CONTROL, ENTER, HOME = "\ue009", "\ue007", "\ue011"

_TURNED_OFF = [
    "app.normandy.enabled",
    "app.update.auto",
    "browser.newtabpage.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.blockedURIs.enabled",
    "browser.safebrowsing.downloads.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "browser.search.update",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "datareporting.usage.uploadEnabled",
    "dom.push.connection.enabled",
    "extensions.getAddons.cache.enabled",
    "extensions.systemAddon.update.enabled",
    "extensions.update.enabled",
    "media.gmp-manager.updateEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
]
_PREFERENCES = dict.fromkeys(_TURNED_OFF, False) | {
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Whatever the settings above miss can look up no name and use no proxy. Tests give addresses, such as 127.0.0.1.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "ui.prefersReducedMotion": 1,
}
# Firefox then crashes rather than connect to another machine, and accepts the setting of `services.settings.server`.
_ENVIRONMENT = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}


class Firefox:
    """One tab. Each method waits for its element, which a CSS selector names."""

    def __init__(self, http, downloads):
        self._http, self.downloads = http, downloads

    async def command(self, path, **parameters):
        response = await self._http.post(path, json=parameters)
        assert response.is_success, response.text
        return response.json()["value"]

    async def run(self, script, *arguments):
        return await self.command("execute/sync", script=script, args=arguments)

    async def find(self, selector, text=""):
        script = "return [...document.querySelectorAll(arguments[0])].find(e => e.textContent.includes(arguments[1]))"
        return await eventually(lambda: self.run(script, selector, text), interval=0.1)

    async def click(self, selector, text=""):
        (element_id,) = (await self.find(selector, text)).values()
        await self.command(f"element/{element_id}/click")

    async def type(self, selector, keys):
        """For a file input, `keys` is the path to choose."""
        (element_id,) = (await self.find(selector)).values()
        await self.command(f"element/{element_id}/value", text=str(keys))


@asynccontextmanager
async def open_firefox(folder):
    """Firefox keeps its profile and its downloads in `folder`."""
    (downloads := folder / "downloads").mkdir(parents=True)
    preferences = _PREFERENCES | {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    options = {"binary": str(need("firefox-esr").resolve()), "args": ["-headless"], "prefs": preferences}
    port = free_port()
    driver = daemon(
        folder,
        "geckodriver",
        *("--port", port, "--websocket-port", free_port(), "--profile-root", folder),
        is_ready=lambda: is_listening(f"127.0.0.1:{port}"),
        env=os.environ | _ENVIRONMENT | {"HOME": str(folder)},
    )
    with ExitStack() as running:
        await asyncio.to_thread(running.enter_context, driver)
        async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http:
            firefox = Firefox(http, downloads)
            session = await firefox.command("session", capabilities={"alwaysMatch": {"moz:firefoxOptions": options}})
            http.base_url = session_url = f"http://127.0.0.1:{port}/session/{session['sessionId']}"
            try:
                await firefox.command("window/rect", width=1280, height=1100)
                yield firefox
            finally:
                await http.delete(session_url)
