import shutil
from pathlib import Path

from tests.support.waiting import until
from tests.system.agent.session import agent_for

SERVER = Path(__file__).parents[1] / "orchestrator/sample_server.py"


async def test_a_running_apps_output_reaches_every_client_masked(stack, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    shutil.copy(SERVER, folder / "server.py")
    (folder / "page").write_text("page")
    (folder / "Procfile").write_text('web: echo "started with $KEY"; python3 server.py\n')
    with stack.client() as client:
        client.update_variables("shop", {"KEY": "hunter22"})
        assert client.follow(client.publish("shop", folder, slug="shop")).succeeded
        assert stack.get("shop", "/env/KEY").text == "hunter22"
        assert until(lambda: client.get_output("shop")) == ["started with ***"]
    assert stack.cli("output", "shop").stdout == "started with ***\n"
    async with agent_for(stack.replicas[0], folder, token=stack.token) as agent:
        assert (await agent.app_output())["untrusted_output"]["lines"] == ["started with ***"]
