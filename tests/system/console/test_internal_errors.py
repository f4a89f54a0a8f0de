"""The console shows an internal error, of the Publish service or its own, instead of waiting for an outage to end."""

from playwright.async_api import expect

from shiponce.console import to_json
from shiponce.console.connect import relay
from tests.system.console.tabs import button, link, open_tab


def broken(*_):
    raise ZeroDivisionError("a secret")


async def test_pages_show_an_error_of_the_service(console, browser, cluster, replica):
    deployment = await replica.deploy()
    await cluster.sql("ALTER TABLE events ADD CONSTRAINT refuse CHECK (false) NOT VALID")
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await expect(tab.get_by_text("The last source, again")).to_be_visible()
    await button(tab, "Publish").click()
    await expect(tab.get_by_role("alert")).to_contain_text("The publish may not have started")
    await expect(tab.get_by_role("alert")).to_contain_text("Ask whoever runs it to read its log")
    await cluster.sql("ALTER TABLE events DROP CONSTRAINT refuse")
    await button(tab, "Try again").click()
    await expect(tab.locator(".history li")).to_have_count(2)
    await expect(tab.locator(f'.deployment:not([data-id="{deployment.id}"])')).to_have_attribute(
        "data-state", "succeeded"
    )


async def test_pages_that_follow_or_poll_show_the_error(console, browser, replica, monkeypatch):
    await replica.deploy()
    broken_methods, metadata = {"WatchDeployment"}, relay._metadata
    monkeypatch.setattr(
        relay, "_metadata", lambda context: broken() if context.method.name in broken_methods else metadata(context)
    )
    tab = await open_tab(browser, f"{console.url}/apps/shop")
    await expect(tab.locator(".deployment")).to_contain_text("The console had an internal error")

    await link(tab, "Apps").click()
    await expect(tab.locator(".apps li")).to_have_count(1)
    broken_methods.add("SearchApps")
    await expect(tab.get_by_role("alert")).to_contain_text("The console had an internal error")


async def test_routes_answer_500_with_a_reason(http, cluster, replica, monkeypatch):
    deployment = await replica.deploy()
    await cluster.sql("ALTER TABLE events RENAME TO hidden_events")
    response = await http.post("/api/apps/shop/publish", json={"source": {"reference": "v2"}})
    assert (response.status_code, response.json()["reason"]) == (500, "internal_error")
    stream = (await http.get(f"/api/deployments/{deployment.id}/events")).text
    assert "event: problem" in stream and "internal_error" in stream

    monkeypatch.setattr(to_json, "app", broken)
    response = await http.get("/api/apps/shop")
    assert (response.status_code, response.json()["reason"]) == (500, "internal_error")
    assert "a secret" not in response.text
