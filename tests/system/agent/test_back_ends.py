"""The answers are true of the real `local` and `command` back ends."""

from tests.system.agent.session import action, agent_for

SERVER = """
import http.server, os
print("started with", os.environ.get("GREETING"), flush=True)
http.server.test(http.server.SimpleHTTPRequestHandler, port=int(os.environ["PORT"]), bind="127.0.0.1")
"""


async def test_on_the_local_back_end(stack, root):
    (root / "server.py").write_text(SERVER)
    (root / "shiponce.toml").write_text('start = "python3 server.py"\n')
    async with agent_for(stack, root, token=stack.token) as agent:
        await agent.set_variables(values={"GREETING": "hello"}, unmasked=True)
        live = await agent.deploy()
        assert action(live) == "done" and stack.get("shop").text == "A"

        (root / "server.py").write_text("raise SystemExit('no database')")
        failed = await agent.deploy()
        assert (failed["failure_kind"], action(failed)) == ("unhealthy", "fix_source")
        assert "no database" in str(failed["untrusted_output"])
        output = await agent.app_output()
    assert output["live_deployment_id"] == live["deployment_id"]
    assert "started with hello" in output["untrusted_output"]["lines"]


async def test_on_the_command_back_end(make_stack, root):
    commands = {"build_command": 'cat "$SHIPONCE_SOURCE_DIR/index.html"', "release_command": "true"}
    stack = make_stack(backend="command", app_url="https://{slug}.example.com", **commands)
    async with agent_for(stack, root, token=stack.token) as agent:
        live = await agent.deploy()
        assert (live["url"], action(live)) == ("https://shop.example.com", "done")
        assert (await agent.app_output())["status"] == "not_collected"

        (root / "index.html").rename(root / "other.html")
        failed = await agent.deploy()
    assert (failed["failure_kind"], action(failed)) == ("build", "fix_source")
    assert "No such file" in str(failed["untrusted_output"]["lines"])
