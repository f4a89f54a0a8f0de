"""The system's own Firefox, which Playwright drives over WebDriver BiDi."""

import os
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.programs import need
from tests.system.console.tabs import TIMEOUT_MS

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


@asynccontextmanager
async def open_firefox(home):
    """Like `open_browser`. Firefox keeps its files in the folder `home`."""
    executable, errors = need("firefox-esr"), []
    async with async_playwright() as playwright:
        browser = await playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=executable,
            firefox_user_prefs=_PREFERENCES,
            env=os.environ | _ENVIRONMENT | {"HOME": str(home)},
        )
        try:
            profile = await browser.new_context()
            profile.set_default_timeout(TIMEOUT_MS)
            profile.on("weberror", lambda error: errors.append(error.error))
            yield profile
        finally:
            await browser.close()
    assert not errors
