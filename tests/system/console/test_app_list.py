"""Finding an app among 2,000."""

from playwright.async_api import expect

from shiponce.publish.api import searches
from tests.system.console.tabs import link, open_tab, shows

APPS = [f"app-{number:04}" for number in range(2000)]


async def test_2000_apps_are_searched_filtered_and_paged_on_the_server(console, browser, cluster, replica, monkeypatch):
    # The service then gives short and empty pages, as it does with hundreds of thousands of apps.
    monkeypatch.setattr(searches, "ROWS_PER_PAGE", 300)
    await cluster.sql(
        "INSERT INTO apps (project_id, slug, url) SELECT id, id, 'http://' || id FROM unnest($1::text[]) id", APPS
    )
    for app in ("app-0007", "app-1990"):
        await replica.UpdateApp(project_id=app, tenant="acme")
    cluster.orchestrator.hold_builds = True
    (await cluster.build_of(failed := await replica.publish("app-1990"))).fail()
    await replica.ended(failed.id)
    tab = await open_tab(browser, console.url)
    names, search, state = tab.locator(".apps .name"), tab.get_by_label("Search apps"), tab.get_by_label("State")

    await expect(names).to_have_text(APPS[:25])
    await expect(link(tab, "Previous")).to_be_disabled()
    for name, start in (("Next", 25), ("Next", 50), ("Previous", 25)):
        await link(tab, name).press("Enter")
        await expect(names).to_have_text(APPS[start:][:25])
    await tab.reload()
    await expect(names).to_have_text(APPS[25:50])

    # A search starts from its own first page, wherever the user was.
    await tab.keyboard.press("/")
    await tab.keyboard.type("99")
    matching = [app for app in APPS if "99" in app]
    await expect(names).to_have_text(matching[:25])
    await expect(tab).to_have_url(f"{console.url}/?q=99")
    await link(tab, "Next").click()
    await expect(names).to_have_text(matching[25:])
    await expect(link(tab, "Next")).to_be_disabled()
    await link(tab, "Previous").click()
    await expect(names).to_have_text(matching[:25])

    await search.fill("nothing")
    await expect(tab.get_by_text("No app matches")).to_be_visible()
    await link(tab, "Show all apps").click()
    await expect(search).to_have_value("")
    await link(tab, "acme").click()
    await expect(names).to_have_text(["app-0007", "app-1990"])
    await state.select_option(label="Last failed")
    await expect(names).to_have_text(["app-1990"])
    await expect(tab).to_have_url(f"{console.url}/?tenant=acme&state=failed")
    await tab.get_by_role("link", name="Publish failed").click()
    await shows(tab, failed.id, "failed")
    await tab.go_back()
    await expect(names).to_have_text(["app-1990"])
    await expect(tab.get_by_label("Tenant", exact=True)).to_have_value("acme")

    await state.select_option(label="Deploying")
    await expect(tab.get_by_text("No app matches")).to_be_visible()
    await replica.publish("app-0007")
    await expect(names).to_have_text(["app-0007"])

    await tab.goto(f"{console.url}/?page=not a token&state=unknown")
    await expect(tab.get_by_role("alert")).to_contain_text("The apps cannot be listed")
    await link(tab, "Show all apps").click()
    await expect(names).to_have_text(APPS[:25])

    key = await replica.with_key("WATCH", tenant="acme")
    await browser.pages[0].evaluate("localStorage.clear(); sessionStorage.clear()")
    tab = await open_tab(browser, console.url, key.secret)
    await expect(tab.locator(".apps .name")).to_have_text(["app-0007", "app-1990"])
    await expect(tab.get_by_label("Tenant", exact=True)).to_be_hidden()
