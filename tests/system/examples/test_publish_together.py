"""A TypeScript backend, a React button and an MCP agent press together, against the whole product."""

import asyncio
import sys

import httpx2
from playwright.async_api import expect

from shiponce.dev.service import is_listening
from tests.support.ports import free_port
from tests.support.typescript import read, rest, running
from tests.system.console.tabs import button

LABELS = {"team": "storefront", "plan": "pro"}


async def test_one_build_runs_and_the_agents_next_edit_keeps_the_labels_and_the_slug(npm_package, stack, browser):
    example = await asyncio.to_thread(npm_package.build, "examples/publish-together")
    page, port = example / "site/index.html", free_port()
    editor = f"http://127.0.0.1:{port}"
    console = stack.add("console", is_ready=is_listening, console_origins=editor)
    console.start()
    settings = {"SHIPONCE_URL": f"http://{console.address}", "SHIPONCE_TOKEN": stack.token, "PORT": str(port)}

    with stack.client() as sdk:
        sdk.update_variables("shop", {"BUILD_SECONDS": "0"}, unmasked=True)
        agent_settings = {
            "SHIPONCE_PUBLISH_ADDRESS": stack.address,
            "SHIPONCE_TOKEN": sdk.create_token("shop", "publish").token,
        }

        def start_agent():
            return running(sys.executable, "agent.py", cwd=example, **agent_settings)

        async with (
            running("node", "dist/backend.js", cwd=example, **settings) as backend,
            httpx2.AsyncClient(base_url=editor, trust_env=False, timeout=120) as http,
        ):
            assert editor in (await backend.stdout.readline()).decode()
            assert "Published at" in (await http.post("/publish")).text
            url = sdk.follow(sdk.rename("shop", "store")).deployment.url
            tab = await browser.new_page()
            await tab.goto(editor)
            await expect(tab.get_by_role("link")).to_have_text(url)

            # With the orchestrator frozen, no build can end before all three have pressed.
            page.write_text("The second edit")
            stack.orchestrator.freeze()
            async with start_agent() as agent:
                press = http.send(http.build_request("POST", "/publish"), stream=True)
                response, (answer,), _ = await asyncio.gather(press, read(agent, 1), button(tab, "Publish").click())
                assert answer["next_action"]["action"] == "wait", answer
                await expect(tab.get_by_role("status")).to_have_text("Building…")
                assert "Welcome" in stack.get("store").text
                stack.orchestrator.thaw()
                later_answers, exit_status = await rest(agent)

            together, _rename, _first = sdk.list_deployments("shop").deployments
            backend_lines = (await response.aread()).decode().splitlines()
            assert backend_lines[0].endswith(together.id) and backend_lines[-1] == f"Published at {url}"
            assert backend_lines.count("Building the shop") == 1
            assert answer["deployment_id"] == later_answers[-1]["deployment_id"] == together.id
            assert (later_answers[-1]["status"], later_answers[-1]["url"], exit_status) == ("succeeded", url, 0)
            await expect(tab.get_by_role("status")).to_have_text("Published.")
            assert (await tab.locator("pre").text_content()).splitlines() == backend_lines[1:-1]
            assert (dict(together.labels), stack.get("store").text) == (LABELS, "The second edit")

            page.write_text("The agent's edit")
            async with start_agent() as agent:
                answers, exit_status = await rest(agent)
            assert (answers[0]["status"], exit_status) == ("started", 0)
            edit = sdk.get_deployment(sdk.get_app("shop").live_deployment_id)
            assert (edit.id, edit.slug, dict(edit.labels)) == (answers[0]["deployment_id"], "store", LABELS)
            assert stack.get("store").text == "The agent's edit"
