"""The gateway that the release started is replaced without a failed request."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shiponce.orchestrator.local import daemons
from tests.support.load import constant_load
from tests.support.waiting import until
from tests.system.upgrade.sample_apps import site, visit

RELEASED_GRACE_SECONDS = 5


def test_under_load_and_with_a_request_that_outlasts_its_grace_period(running_stack, in_place, tmp_path):
    (slow := tmp_path / "slow").mkdir()
    (slow / "server.py").write_text((Path(__file__).parents[1] / "orchestrator/sample_server.py").read_text())
    (slow / "page").write_text("slow")
    (slow / "shiponce.toml").write_text('start = "python3 server.py"')

    with running_stack(publish=in_place, orchestrator=in_place) as stack, stack.client() as client:

        def gateways():
            return [each.process for each in daemons.find(daemons.Kind.GATEWAY, stack.data_dir)]

        assert client.follow(client.publish("site", site(tmp_path, "one"), slug="site")).succeeded
        assert client.follow(client.publish("slow", slow, slug="slow")).succeeded
        [released] = gateways()
        with ThreadPoolExecutor(1) as thread, constant_load(stack.gateway_address, "site") as load:
            held = thread.submit(visit, stack.gateway_address, "slow", "/hold")
            until(lambda: "holding" in client.get_output("slow"))
            stack.upgrade(in_place)
            upgraded_at = time.monotonic()
            assert len(gateways()) == 2
            # The kept-alive connections stay with the old gateway, which must serve new releases too.
            assert client.follow(client.publish("site", site(tmp_path, "two"))).succeeded
            until(lambda: time.monotonic() > upgraded_at + RELEASED_GRACE_SECONDS + 1)
            next(stack.data_dir.glob("apps/*/builds/*/app")).joinpath("let-go").touch()
            assert held.result() == "slow"
        assert set(load.outcomes) == {"one", "two"}
        with constant_load(stack.gateway_address, "site") as load:
            until(lambda: released not in gateways(), interval=0.2)
            load.let_run()
        assert set(load.outcomes) == {"two"} and len(gateways()) == 1
