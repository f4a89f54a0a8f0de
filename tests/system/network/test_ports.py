"""Which of a server's ports gets the requests."""

import asyncio
import os
import secrets
import signal
from contextlib import suppress

import httpx2

from shiponce.dev.running import is_alive
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY, Variable
from tests.support.command_lines import command_line
from tests.support.programs import need
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import output, prints, serves

HOLDER = "shiponce.orchestrator.local.network.holder"


async def test_servers_share_a_fixed_port_on_any_address_after_any_restart(settings, caller, app, get, listener):
    port = listener()  # The host has this port too.
    addresses = {"lo": f"127.0.0.1:{port}", "six": f"::1:{port}", "own": f"own:{port}", "low": "0.0.0.0:80"}

    async def all_serve():
        for name, address in addresses.items():
            await serves(get, f"{name}:{address.rpartition(':')[2]}", slug=name)

    async def publish(name):
        await caller.publish(1, await app(addresses[name]), app=name, variables=[Variable(name="NAME", value=name)])

    async with running(settings):
        await asyncio.gather(*map(publish, addresses))
        await all_serve()
        await asyncio.gather(*(get("/close", slug=name) for name in addresses))
        await all_serve()
    shut_down(settings.data_dir)
    async with running(settings):
        await all_serve()


async def test_port_settles_which_of_several(settings, caller, app, get):
    async with running(settings.model_copy(update={"health_timeout_seconds": 10})):
        artifact = await caller.built(1, await app("3000", "9229"))
        failure = (await caller.release(1, artifact).until()).last.failure
    assert failure.kind == FAILURE_KIND_UNHEALTHY
    assert "ports 3000 and 9229" in failure.message and "`port = 3000`" in failure.message
    async with running(settings):
        await caller.publish(2, await app("3000", "9229", port=9229))
        assert [(await get(path)).text for path in ("/", "/port")] == [":9229", "9229"]
        await caller.publish(3, await app("9229", "$PORT"))
        assert (await get()).text == f":{(await get('/port')).text}"


async def test_a_server_that_listens_on_its_port_late_gets_its_requests_there(settings, caller, app, get, processes):
    async with running(settings):
        release = await caller.release(1, await caller.built(1, await app("9229", "wait", "$PORT"))).until()
        assert any("Requests go to port 9229" in line for line in release.lines)
        [server] = processes("probe.py")
        port = (await get("/port")).text  # It is read first, because the change of port resets open connections.
        server.send_signal(signal.SIGUSR1)
        with suppress(httpx2.RemoteProtocolError):  # The change happens once, and may cut off the request in flight.
            await serves(get, f":{port}")
        await serves(get, f":{port}")


async def test_a_side_port_does_not_replace_a_release_that_listens_on_its_port(settings, caller, app, get, processes):
    async with running(settings.model_copy(update={"health_timeout_seconds": 200})):
        await caller.publish(1, await app("$PORT"))
        release = await caller.release(2, await caller.built(2, await app("9229", "wait", "$PORT"))).until("Starting")
        # This app opens its side port later, so by the time that it is live, the other one's has settled too.
        await caller.publish(1, await app("9229"), app="other")
        assert (await get()).text == f":{(await get('/port')).text}"

        for server in processes("wait"):
            if "probe.py" in command_line(server):
                server.send_signal(signal.SIGUSR1)
        assert (await release.until()).last.url
        assert not any("Requests go to port" in line for line in release.lines)


async def test_a_request_waits_for_an_app_that_is_restarting(settings, caller, app, get):
    body = os.urandom(20 << 20)  # Far more than the sockets hold, so the relay must wait in both directions.
    async with running(settings), httpx2.AsyncClient(trust_env=False, timeout=60) as web:
        await caller.publish(1, await app("$PORT"))
        await get("/close")
        answer = await web.post(f"http://{settings.gateway_address}", content=body, headers={"host": "app.localhost"})
        assert answer.status_code == 200 and answer.content == body
        assert "[shiponce] The app exited with code 3." in await output(caller)


async def test_a_network_that_dies_is_replaced_and_none_is_left_behind(settings, caller, app, get, processes):
    async with running(settings):
        await caller.publish(1, await app("3000", port=3000))
        seen = []
        for victim in ("pasta", HOLDER, "shiponce.orchestrator.local.keeper"):
            seen += [*processes("pasta"), *processes(HOLDER)]
            [before], [killed] = processes("probe.py"), processes(victim)
            killed.kill()
            await eventually(lambda before=before: processes("probe.py") not in ([], [before]))
            await serves(get, ":3000")
        seen += [*processes("pasta"), *processes(HOLDER)]
        await caller.remove(2).until()
    assert len(set(seen)) == 8
    await eventually(lambda: not any(map(is_alive, seen)))


async def test_containers_share_an_exposed_port_and_cannot_reach_the_host(settings, caller, get, listener):
    need("podman")
    opened, closed = listener(), listener()
    settings.host_ports = [opened]
    reach = f"for port in {opened} {closed}; do nc 127.0.0.1 $port -e true && echo reached $port; done; true"
    dockerfile = f"""FROM scratch
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
RUN {reach}
EXPOSE 80 53/udp
USER 1000
CMD {reach}; trap exit TERM; httpd -p 9000 -h /bin; httpd -f -h /www -p 80 & wait
COPY page /www/index.html
"""
    files = {"shiponce.toml": 'build = "chmod +x busybox"\ndockerfile = "Dockerfile"', "Dockerfile": dockerfile}
    files["busybox"] = need("busybox").read_bytes()
    async with running(settings):
        for name in ("other", "app"):
            page = secrets.token_hex(8)
            build = await caller.build(1, await caller.upload({**files, "page": page}), app=name).until()
            assert [line for line in build.lines if line.startswith("reached")] == [f"reached {opened}"]
            assert (await caller.release(1, build.last.artifact, app=name).until()).last.url
            assert (await get(slug=name)).text == page
        await prints(caller, f"reached {opened}")
        assert [line for line in await output(caller) if line.startswith("reached")] == [f"reached {opened}"]
