"""What builds and apps can reach on the host's loopback, and when they have the host's network instead."""

import pytest

from shiponce import programs
from shiponce.client.connection import split_address
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.problems import SetupError
from shiponce.v1.deployment_pb2 import Variable
from tests.support.ports import free_port
from tests.system.orchestrator.asking import serves


def variables(**values):
    return [Variable(name=name, value=value) for name, value in values.items()]


@pytest.mark.parametrize("sandbox", ["required", "off"])
async def test_only_the_ports_that_the_operator_names_are_open(
    settings, caller, app, get, listener, reaches, monkeypatch, sandbox
):
    listed, index, closed, metrics = (listener() for _ in range(4))
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://localhost:{index}/")
    settings.sandbox, settings.service_addresses = sandbox, f"127.0.0.1:{metrics}"
    async with running(settings):
        await caller.publish(1, await app("$PORT"), app="other")
        neighbour = int((await get("/port", slug="other")).text)
    ours = [split_address(each)[1] for each in (settings.orchestrator_address, settings.gateway_address)]
    everything = [listed, index, closed, metrics, neighbour, *ours]
    settings.host_ports = [listed, metrics, neighbour, *ours]
    named = variables(DATABASE_URL=f"postgres://me:secret@localhost:{closed}/db", API=f"http://127.0.0.1:{ours[0]}")
    async with running(settings):
        source = await app("$PORT", build=f"python3 probe.py reach {' '.join(map(str, everything))}")
        build = await caller.build(1, source, variables=named).until()
        assert f"reached [{listed} {index}]" in build.lines
        release = await caller.release(1, build.last.artifact, variables=named).until()
        assert await reaches(*everything) == [str(listed), str(index)]
    for log in (build.lines, release.lines):
        assert [line for line in log if line.startswith("DATABASE_URL") and f"{closed} to SHIPONCE_HOST_PORTS" in line]
        assert [line for line in log if line.startswith("API") and "never opened" in line]


async def test_an_open_port_is_not_given_to_an_app(settings, caller, app, listener):
    first = free_port()
    settings.app_ports, settings.host_ports = (first, first + 1), [first, first + 1]
    async with running(settings):
        release = await caller.release(1, await caller.built(1, await app("$PORT"))).until()
    assert "No port is free" in release.last.failure.message


async def test_an_old_data_folder_keeps_the_hosts_network_until_it_opts_in(
    settings, caller, app, get, listener, reaches
):
    port, settings.network = listener(), "auto"
    (settings.data_dir / "gateway").mkdir(parents=True)
    async with running(settings):
        release = await caller.release(1, await caller.built(1, await app("$PORT", port=3000))).until()
        assert any("`port` in shiponce.toml is not used" in line for line in release.lines)
        assert await reaches(port) == [str(port)]
    async with running(settings.model_copy(update={"network": "isolated"})):
        assert await reaches(port) == [str(port)]  # A running app is not restarted.
    shut_down(settings.data_dir)
    async with running(settings):  # The choice is kept.
        await serves(get, ":3000")
        assert await reaches(port) == []


async def test_a_new_data_folder_has_own_networks_at_every_start(settings, caller, app, listener, reaches):
    port, settings.network = listener(), "auto"
    async with running(settings):
        pass
    async with running(settings):
        await caller.publish(1, await app("$PORT"))
        assert await reaches(port) == []


async def test_where_networks_do_not_work_only_auto_goes_on(
    settings, caller, app, listener, reaches, tmp_path, monkeypatch, capfd
):
    (broken := tmp_path / "pasta").write_text("#!/bin/sh\necho 'Failed to open /dev/net/tun' >&2; exit 1")
    broken.chmod(0o755)
    find = programs.find
    monkeypatch.setattr(programs, "find", lambda name: broken if name == "pasta" else find(name))
    for mode in ("isolated", "strict"):
        with pytest.raises(SetupError, match=f"SHIPONCE_NETWORK is {mode}"):
            async with running(settings.model_copy(update={"network": mode})):
                pass
    port = listener()
    async with running(settings.model_copy(update={"network": "auto"})):
        assert "Failed to open /dev/net/tun" in "".join(capfd.readouterr())
        await caller.publish(1, await app("$PORT"))
        assert await reaches(port) == [str(port)]
