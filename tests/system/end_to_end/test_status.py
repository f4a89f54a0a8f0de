"""An app's health in `shiponce status`, whatever state the orchestrator is in."""

import json

from tests.support.waiting import until
from tests.system.upgrade.sample_apps import server, site, visit


def health(stack):
    result = stack.cli("status", "shop", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["health"]


def test_a_crash_shows_and_status_answers_without_the_orchestrator(stack, tmp_path):
    with stack.client() as client:
        assert client.follow(client.publish("shop", server(tmp_path, "one"), slug="shop")).succeeded
        assert health(stack)["state"] == "HEALTH_STATE_RUNNING"
        visit(stack.gateway_address, "shop", method="POST")
        until(lambda: client.get_health("shop").crash_restarts)
    assert "1 after a crash, 0 after a hang" in stack.cli("status", "shop").stdout

    stack.orchestrator.freeze()
    assert "unknown. The orchestrator did not answer (DEADLINE_EXCEEDED)" in stack.cli("status", "shop").stdout
    stack.orchestrator.kill()
    unknown = health(stack)
    assert unknown["state"] == "HEALTH_STATE_UNSPECIFIED" and "did not answer" in unknown["detail"]


def test_a_back_end_that_knows_nothing_of_health(make_stack, tmp_path):
    stack = make_stack(backend="command", app_url="https://{slug}.example.com", release_command="true")
    with stack.client() as client:
        assert client.follow(client.publish("shop", site(tmp_path, "one"), slug="shop")).succeeded
    assert health(stack) is None and "Health" not in stack.cli("status", "shop").stdout
