"""Signing in, and what a published app on a neighbouring port can do."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from tests.support.cluster import TOKEN
from tests.support.ports import free_port
from tests.system.console.tabs import button, open_tab, shows

CODE = "a-code-of-sufficient-length"


@asynccontextmanager
async def neighbour():
    """A site on another port of this host. Gives its port, and the requests that it gets."""
    requests, port = [], free_port()

    async def answer(reader, writer):
        requests.append(await reader.read(65536))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\nconnection: close\r\n\r\n<h1>App</h1>")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", port):
        yield port, requests


async def test_the_link_of_dev_signs_in_and_leaves_nothing_behind(make_console, browser):
    console = await make_console(token=TOKEN, console_sign_in_code=CODE)
    tab, sent = await browser.new_page(), []
    tab.on("request", lambda request: sent.append(request.url + request.headers.get("referer", "")))
    await tab.goto(f"{console.url}/#code=from-an-earlier-run")
    await expect(tab.get_by_text("This sign-in link is out of date")).to_be_visible()
    await tab.goto(f"{console.url}/#code={CODE}")
    await expect(tab.get_by_text("All projects")).to_be_visible()
    assert tab.url == f"{console.url}/"
    assert not [each for each in sent if CODE in each or TOKEN in each]
    assert await browser.cookies() == []


async def test_a_pasted_token_signs_in_every_tab_and_signing_out_ends_them_all(console, browser):
    tab, other = await browser.new_page(), await browser.new_page()
    await asyncio.gather(tab.goto(console.url), other.goto(console.url))
    for token in ("wrong", "naïve 日本"):
        await tab.get_by_label("Token or key").fill(token)
        await tab.keyboard.press("Enter")
        await expect(tab.get_by_role("alert")).to_contain_text("That token is wrong or has expired")
    await tab.get_by_label("Token or key").fill(f" {TOKEN} ")
    await tab.keyboard.press("Enter")
    # The other tab may sign in first, and the form that this one still shows would then pass for a sign-out.
    await expect(button(tab, "Sign out")).to_be_visible()
    await button(other, "Sign out").click()
    await expect(button(tab, "Sign in")).to_be_visible()
    assert await tab.evaluate("localStorage.length") == 0


async def test_a_project_token_holds_only_its_scope_and_ends(console, browser, cluster, orchestrator, replica, sdk):
    await replica.deploy("other")
    orchestrator.hold_builds = True
    deployment = await replica.publish("shop")
    tab = await open_tab(browser, console.url, (await sdk.create_token("shop", "watch")).token)
    await expect(tab.locator(".apps .name")).to_have_text(["shop"])
    await tab.goto(f"{console.url}/apps/other")
    await expect(tab.get_by_text("This token is for the project shop")).to_be_visible()
    await tab.goto(f"{console.url}/apps/shop")
    await shows(tab, deployment.id, "building")
    await expect(button(tab, "Publish").or_(button(tab, "Cancel deployment"))).to_have_count(0)

    await replica.stop()
    await cluster.replica(publish_address=replica.address, secret_key=["the token's key is withdrawn"])
    await expect(tab.get_by_text("Your sign-in has ended")).to_be_visible()


async def test_a_link_cannot_swap_the_sign_in_unasked(console, browser, sdk):
    tab = await open_tab(browser, console.url)
    await tab.goto(f"{console.url}/apps/theirs#token={(await sdk.create_token('theirs', 'publish')).token}")
    await tab.get_by_role("dialog", name="Switch sign-in?").get_by_role("button", name="Cancel").click()
    await expect(tab.get_by_text("All projects")).to_be_visible()


@pytest.mark.parametrize("host", ["localhost", "shop.localhost"])
async def test_a_neighbouring_app_gets_no_token_and_cannot_act_or_frame(console, browser, orchestrator, replica, host):
    orchestrator.hold_builds = True
    deployment, url = await replica.publish(), console.url.replace("127.0.0.1", "localhost")
    await open_tab(browser, url)
    async with neighbour() as (port, requests):
        await (app := await browser.new_page()).goto(f"http://{host}:{port}")
        assert await app.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        # Even with the right token, in case one leaks.
        for options in (
            {"mode": "no-cors", "credentials": "include"},
            {"headers": {"Authorization": f"Bearer {TOKEN}"}},
        ):
            send = "([url, options]) => fetch(url, { method: 'POST', ...options }).then(() => 'read', () => 'blocked')"
            assert await app.evaluate(send, [f"{url}/api/deployments/{deployment.id}/cancel", options]) == "blocked"
        await app.set_content(f'<iframe src="{url}/apps/shop"></iframe>')
        assert app.frames[1].url.startswith("chrome-error:")
    assert (await replica.app()).running_deployment_id == deployment.id
    assert requests
    assert TOKEN.encode() not in b"".join(requests)


async def test_a_listed_site_can_follow_with_the_module(make_console, browser, replica, sdk):
    deployment, token = await replica.deploy(), (await sdk.create_token("shop", "watch")).token
    async with neighbour() as (port, _):
        console = await make_console(console_origins=[f"http://Studio.localhost:{port}/"])
        await (studio := await browser.new_page()).goto(f"http://studio.localhost:{port}")
        follow = """async ([baseUrl, token, id]) => {
          const { followDeployment } = await import(`${baseUrl}/static/follow.js`);
          return (await followDeployment(id, { baseUrl, token })).url;
        }"""
        assert await studio.evaluate(follow, [console.url, token, deployment.id]) == "http://shop.localhost"


async def test_a_link_opened_while_publish_is_down_signs_in_once_it_is_back(console, browser, cluster, replica):
    await replica.stop()
    await (tab := await browser.new_page()).goto(f"{console.url}/#token={TOKEN}")
    await expect(tab.get_by_text("shiponce cannot be reached")).to_be_visible()
    await cluster.replica(publish_address=replica.address)
    await expect(tab.get_by_text("Publish your first app")).to_be_visible()
