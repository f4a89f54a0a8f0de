"""The whole product as real processes: two tabs and an agent press Publish at once."""

import asyncio

from playwright.async_api import expect

from shiponce.dev.service import is_listening
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.system.agent.session import agent_for
from tests.system.console.tabs import choose, lines, open_tab, press_publish, shows


async def test_two_tabs_and_an_agent_follow_one_build_through_a_restart(make_stack, database_url, browser, site):
    # Each build reports here, and prints what it is told until the connection closes.
    builds, port = [], free_port()
    stack = make_stack(database_url, host_ports=port)
    gate = await asyncio.start_server(lambda _, writer: builds.append(writer), "127.0.0.1", port)
    (site / "shiponce.toml").write_text(f'build = "bash -c \'cat </dev/tcp/127.0.0.1/{port}\'"\noutput = "."\n')
    console, replica = stack.add("console", is_ready=is_listening), stack.replicas[0]
    await asyncio.to_thread(console.start)
    tabs = [await open_tab(browser, f"http://{console.address}/apps/shop", stack.token) for _ in range(2)]
    for tab in tabs:
        await choose(tab, site)

    async with gate, agent_for(replica, site, "--project", "shop", token=stack.token) as agent:
        told, *answers = await asyncio.gather(agent.publish(), *map(press_publish, tabs))
        deployment_id = told["deployment_id"]
        assert [told["status"] == "started", *(answer["started"] for answer in answers)].count(True) == 1
        for tab, answer in zip(tabs, answers, strict=True):
            assert (answer["deploymentId"], answer["sameInputs"]) == (deployment_id, True)
            await expect(tab.get_by_text("Already publishing")).to_have_count(0 if answer["started"] else 1)
        waiting = asyncio.create_task(agent.finish(told))

        await eventually(lambda: builds)
        builds[0].write(b"step 1\n")
        for tab in tabs:
            await expect(lines(tab).last).to_have_text("step 1")
        await asyncio.to_thread(replica.stop)
        builds[0].write(b"step 2\n")
        await asyncio.to_thread(replica.start)
        builds[0].write(b"step 3\n")
        builds[0].close()
        ended = await waiting

    with stack.client() as client:
        assert [each.id for each in client.deployments("shop")] == [deployment_id]
        log = [event.log_line.text for event in client.watch(deployment_id) if event.HasField("log_line")]
    assert len(builds) == 1
    assert [line for line in log if line.startswith("step")] == ["step 1", "step 2", "step 3"]
    assert (ended["status"], ended["deployment_id"]) == ("succeeded", deployment_id)
    for tab in tabs:
        await shows(tab, deployment_id, "succeeded")
        await expect(lines(tab)).to_have_text(log)
        await expect(tab.locator(".outcome a")).to_have_attribute("href", ended["url"])
        await expect(tab.get_by_role("alert")).to_have_count(0)
    await expect(tab.locator(".detected summary")).to_have_text("Detected a static site, from shiponce.toml")
    await tab.locator(".detected summary").press("Enter")
    await expect(tab.locator(".detected dl")).to_contain_text("buildbash -c")
    await tab.get_by_role("tab", name="App output").click()
    await expect(tab.get_by_text("A static site runs no program")).to_be_visible()
    assert stack.get("shop").text == "<h1>Shop</h1>"
