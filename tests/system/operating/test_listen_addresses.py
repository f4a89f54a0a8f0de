"""A service's listen address is separate from the address at which it is called."""

import json
import socket
import subprocess
from contextlib import ExitStack

import pytest

from shiponce.client import Client
from shiponce.client.connection import split_address
from shiponce.dev.service import SHIPONCE, is_healthy, is_listening
from tests.support.ports import free_address
from tests.support.stack import cli, environment
from tests.support.waiting import until


@pytest.fixture
def start():
    """Starts `shiponce …` as a shell would, and waits until `is_ready`."""
    with ExitStack() as on_exit:

        def start(*arguments, env, is_ready):
            process = on_exit.enter_context(subprocess.Popen([*SHIPONCE, *arguments], env=env))
            on_exit.callback(process.terminate)
            until(lambda: process.poll() is not None or is_ready(), timeout=240, interval=0.1)
            assert process.poll() is None
            return process

        yield start


def test_two_replicas_and_their_callers_share_one_environment(start, database_url, tmp_path):
    first, second, orchestrator, unused = (free_address() for _ in range(4))
    shared = {"database_url": database_url, "data_dir": tmp_path, "token": "a", "orchestrator_token": "b"}
    shared |= {"publish_address": f"{first},{second}", "orchestrator_address": f"{unused},{orchestrator}"}
    shared |= {"backend": "command", "release_command": "true", "app_url": "http://{slug}.example"}

    refused = cli("serve", "publish", env=environment(**shared))
    assert refused.returncode == 1 and "SHIPONCE_PUBLISH_LISTEN_ADDRESS" in refused.stderr

    def serve(role, address):
        env = environment(**shared, **{f"{role}_listen_address": address})
        return start("serve", role, env=env, is_ready=lambda: is_healthy(address))

    serve("orchestrator", orchestrator)
    first_replica = serve("publish", first)
    serve("publish", second)
    first_replica.terminate()
    first_replica.wait()

    # A caller does not read the listen address, even if it is set.
    env = environment(**shared, publish_listen_address=first)
    published = cli("publish", "--project", "shop", "--reference", "v1", env=env)
    assert published.returncode == 0, published.stdout + published.stderr


def test_dev_listens_on_the_listen_addresses_and_names_one_that_is_busy(start, database_url, tmp_path):
    names = ("publish", "publish_listen", "orchestrator", "orchestrator_listen", "console", "gateway")
    addresses = {f"{name}_address": free_address() for name in names}
    env = environment(data_dir=tmp_path, database_url=database_url, **addresses)

    with socket.create_server(split_address(addresses["publish_listen_address"])):
        assert "set SHIPONCE_PUBLISH_LISTEN_ADDRESS to another" in cli("dev", env=env).stderr

    start("dev", env=env, is_ready=(tmp_path / "dev.json").exists)
    dev = json.loads((tmp_path / "dev.json").read_text())
    assert dev["address"] == addresses["publish_listen_address"]
    assert not is_listening(addresses["publish_address"]) and not is_listening(addresses["orchestrator_address"])
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text("hello")
    with Client(dev["address"], token=dev["token"]) as client:
        assert client.follow(client.publish("shop", site, slug="shop")).succeeded
