import asyncio
import os
import socket

import psutil
import pytest

from shiponce.client.connection import split_address
from shiponce.dev.running import is_alive
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY, Variable
from tests.support.caches import cache_without_toolchains
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import output, prints, serves, stored

KEEPER, SUPERVISORD = "shiponce.orchestrator.local.keeper", "supervisor.supervisord"
# A release's failure describes what its server did before the deadline, so the server must have time to start.
HEALTH_SECONDS = 10


@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_a_request_in_flight_outlasts_releases_retention_and_a_restart(
    local_settings, caller, server, get, processes, sandbox
):
    local_settings.sandbox, local_settings.drain_seconds = sandbox, 600
    async with running(local_settings):
        first = await caller.publish(1, await server("1"))
        held = asyncio.create_task(get("/hold"))
        await prints(caller, "holding")
        for fence in (2, 3, 4):
            await caller.publish(fence, await server(str(fence)))
            assert (await get()).text == str(fence)
        await eventually(lambda: len(processes()) == 2)
    async with running(local_settings):
        [folder] = local_settings.data_dir.glob(f"apps/*/builds/{first}/app")
        assert not held.done() and not list(local_settings.data_dir.glob(f"apps/*/artifacts/{first}"))
        (folder / "let-go").touch()
        assert (await held).text == "1"
        await eventually(lambda: len(processes()) == 1 and not folder.exists())
        assert len(list(local_settings.data_dir.glob("apps/*/builds/*/app/stopped-gracefully"))) == 1
        assert (await get()).text == "4"


async def test_draining_and_stopping_have_deadlines(local_settings, caller, server, get, processes):
    async with running(local_settings.model_copy(update={"drain_seconds": 0.5, "stop_seconds": 0.5})):
        await caller.publish(1, await server("1"), variables=[Variable(name="STUBBORN", value="1")])
        held = asyncio.create_task(get("/hold"))
        await prints(caller, "holding")
        await caller.publish(2, await server("2"))
        assert (await held).status_code == 502
        await eventually(lambda: len(processes()) == 1)


async def test_switching_between_kinds_loses_no_request_and_no_other_apps_socket(
    serving, local_settings, caller, server, get
):
    await caller.publish(1, await server(), app="chat")
    reader, writer = await asyncio.open_connection(*split_address(local_settings.gateway_address))
    writer.write(b"GET /socket HTTP/1.1\r\nHost: chat.localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
    site = await caller.publish(1, await caller.upload({"index.html": "site"}))
    answers, done = set(), asyncio.Event()

    async def visit():
        while not done.is_set():
            response = await get()
            answers.add((response.status_code, response.text))

    visitors = asyncio.gather(*(visit() for _ in range(4)))
    process = await caller.publish(2, await server("process"))
    for fence, (artifact, page) in enumerate([(site, "site"), (process, "process"), (process, "process")] * 3, start=3):
        assert (await caller.release(fence, artifact).until()).last.url
        assert (await get()).text == page
    done.set()
    await visitors
    assert answers == {(200, "site"), (200, "process")}
    writer.write(b"still here\n")
    assert await reader.readline() == b"still here\n"
    writer.close()


async def test_an_unhealthy_release_says_why_and_leaves_the_old_one(local_settings, caller, server, get, processes):
    async def fails(fence, said, **settings):
        artifact = await caller.built(fence, await server("bad", **settings))
        secret = [Variable(name="KEY", value="hunter22")]
        failure = (await caller.release(fence, artifact, variables=secret).until()).last.failure
        assert failure.kind == FAILURE_KIND_UNHEALTHY and said in failure.message, failure
        assert (await get()).text == "good" and len(processes(KEEPER)) == 1

    async with running(local_settings.model_copy(update={"health_timeout_seconds": 600})):
        await caller.publish(1, await server("good", health_path="/status/204"))
        await fails(2, "Its last output:\nno database at ***", start="echo no database at $KEY; exit 1")
        await fails(3, "was not found", start="no-such-program")
        await fails(4, "in the foreground", start="true")
    async with running(local_settings.model_copy(update={"health_timeout_seconds": HEALTH_SECONDS})):
        port = free_port()
        await fails(5, f"listens on port {port}, but shiponce.toml", start=f"PORT={port} python3 server.py", port=80)
        await fails(6, "with status 404", health_path="/status/404")
        await fails(
            7, "Its last output:\nWaiting for the database", start="printf 'Waiting for the database'; sleep 99"
        )


async def test_on_the_hosts_network_a_server_must_listen_on_its_port(local_settings, caller, server):
    port = free_port()
    async with running(local_settings.model_copy(update={"health_timeout_seconds": HEALTH_SECONDS, "network": "host"})):
        artifact = await caller.built(1, await server(start=f"PORT={port} python3 server.py"))
        failure = (await caller.release(1, artifact).until()).last.failure
    assert failure.kind == FAILURE_KIND_UNHEALTHY and f"listens on 127.0.0.1:{port}. Make it listen" in failure.message


async def test_the_health_check_does_not_hang_up_on_the_app(serving, caller):
    code = """
import os, select, socket
listener = socket.create_server((os.environ["HOST"], int(os.environ["PORT"])))
while visitor := listener.accept()[0]:
    visitor.recv(65536)
    visitor.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 1\\r\\n\\r\\n")
    print("hung up" if select.select([visitor], [], [], 1)[0] else "heard out", flush=True)
    visitor.sendall(b".")
"""
    await caller.publish(1, await caller.upload({"Procfile": "web: python3 server.py", "server.py": code}))
    assert set(await eventually(lambda: output(caller))) == {"heard out"}


async def test_an_uploaded_virtual_environment_is_replaced(serving, caller):
    settings = 'build = "test ! -e .venv/bin/uvicorn"\nstart = "true"'
    files = {"shiponce.toml": settings, "requirements.txt": "", ".venv/bin/uvicorn": "#!/home/author/.venv/bin/python"}
    build = await caller.build(1, await caller.upload(files)).until()
    assert build.last.artifact, build.lines


@pytest.mark.timeout(900)
async def test_a_python_without_venv_is_replaced_or_is_the_platforms_fault(
    local_settings, caller, tmp_path, monkeypatch
):
    (python := tmp_path / "bin/python3").parent.mkdir()
    python.write_text("#!/bin/sh\necho 3.11.2; echo ensurepip is not available; exit 1\n")
    python.chmod(0o755)
    monkeypatch.setenv("PATH", f"{python.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SHIPONCE_CACHE_DIR", str(cache_without_toolchains(tmp_path / "cache")))
    source = await caller.upload({"Procfile": "web: true", "requirements.txt": ""})
    async with running(local_settings.model_copy(update={"sandbox": "off", "max_toolchains": 0})):
        build = await caller.build(1, source).until()
    assert build.last.failure.kind == FAILURE_KIND_PLATFORM and "python3-venv" in build.last.failure.message
    async with running(local_settings.model_copy(update={"sandbox": "off"})):
        await caller.built(2, source)


async def test_a_stop_ends_a_release_that_is_starting(serving, caller, server, processes):
    release = caller.release(1, await caller.built(1, await server(start="sleep 601")))
    await eventually(lambda: processes("601"))
    await caller.stop(1)
    assert not processes("601") and not processes(KEEPER)
    assert (await release.until()).last.failure.kind == FAILURE_KIND_PLATFORM


@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_an_app_comes_back_from_every_kind_of_death(local_settings, caller, server, get, processes, sandbox):
    local_settings.sandbox = sandbox
    async with running(local_settings):
        await caller.publish(1, await server(), variables=[Variable(name="KEY", value="hunter22")])
    for _ in range(4):  # One more than supervisord's usual patience, and with no orchestrator.
        assert (await get(method="POST")).status_code == 502  # The app crashes, and is never sent it again.
        await serves(get, "page")
    async with running(local_settings):
        assert (await output(caller)).count("[shiponce] The app exited with code 3.") == 4
        for victim in (SUPERVISORD, KEEPER):
            [before], [killed] = processes(), processes(victim)
            killed.kill()
            await eventually(lambda before=before: processes() not in ([], [before]))
            await serves(get, "hunter22", path="/env/KEY")
        [last] = processes()
    shut_down(local_settings.data_dir)
    assert not processes(KEEPER) and not processes(SUPERVISORD)
    await eventually(lambda: not is_alive(last))


async def test_after_a_cold_start_visitors_never_reach_what_took_the_port(local_settings, caller, server, get):
    async with running(local_settings):
        await caller.publish(1, await server())
        port = int((await get("/env/PORT")).text)
    shut_down(local_settings.data_dir)
    with socket.create_server(("127.0.0.1", port)) as stranger:
        stranger.setblocking(False)
        async with running(local_settings):
            await serves(get, "page")
        with pytest.raises(BlockingIOError):
            stranger.accept()


async def test_a_port_is_used_again_only_once_no_route_names_it(local_settings, caller, server, get, processes):
    port = free_port()
    while not (ports := (port + 1, port + 2)) or not all(map(_is_unreserved, ports)):
        port = free_port()
    async with running(local_settings.model_copy(update={"app_ports": ports})):
        await caller.publish(1, await server("renamed"))
        artifact = await caller.publish(2, await server("renamed"), slug="renamed")
        await eventually(lambda: len(list(local_settings.data_dir.glob("servers/instances/*"))) == 1)
        await caller.publish(1, await server("other"), app="other")
        assert (await get()).status_code == 404
        full = (await caller.release(3, artifact, slug="renamed").until()).last.failure
        assert full.kind == FAILURE_KIND_PLATFORM and "SHIPONCE_APP_PORTS" in full.message
        await caller.publish(4, await caller.upload({"index.html": "site"}), slug="renamed")
        await caller.remove(2, app="other").until()
        await eventually(lambda: not list(local_settings.data_dir.glob("servers/instances/*")))
        for app in ("third", "fourth"):
            await caller.publish(1, await server(app), app=app)
        assert [(await get(slug=slug)).status_code for slug in ("app", "other")] == [404, 404]
        assert (await get(slug="renamed")).text == "site"


def _is_unreserved(port):
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
        try:
            udp.bind(("127.0.0.1", port))
            tcp.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


async def test_secrets_reach_the_app_alone_and_outlast_a_new_key(local_settings, caller, server, get, monkeypatch):
    monkeypatch.setenv("SHIPONCE_TOKEN", "our-own-token")
    secret = "hunter22-%(here)s\nsecond line"
    variables = [Variable(name="KEY", value=secret), Variable(name="MODE", value="shown", unmasked=True)]
    look = f"cat /proc/*/environ; echo; ls '{local_settings.data_dir}'; python3 server.py"
    local_settings.sandbox = "required"
    async with running(local_settings.model_copy(update={"secret_key": ["old"]})):
        await caller.publish(1, await server(start=look), variables=variables)
        await get("/print/KEY")
        await get("/print/MODE")
        await prints(caller, "shown")
        lines = await output(caller)
        assert lines[-2:] == ["***", "shown"] and "No such file" in lines[-3]
        assert not [line for line in lines if "our-own-token" in line or "KEEPER_KEY" in line]
        assert not [p for p in psutil.process_iter(["cmdline"]) if secret in " ".join(p.info["cmdline"] or [])]
    assert not stored(local_settings, "hunter22") and not stored(local_settings, "second line")
    async with running(local_settings.model_copy(update={"secret_key": ["new", "old"]})):
        pass
    shut_down(local_settings.data_dir)
    async with running(local_settings.model_copy(update={"secret_key": ["new"]})):
        await serves(get, secret, path="/env/KEY")


async def test_output_is_bounded_and_removal_leaves_nothing(serving, local_settings, caller, server, get, processes):
    await caller.publish(1, await server())
    await get("/flood")
    await prints(caller, f"249999 {'x' * 20}")
    assert [int(line.split()[0]) for line in await output(caller, 1000)] == list(range(249_000, 250_000))
    assert sum(path.stat().st_size for path in local_settings.data_dir.glob("servers/instances/*/*")) < 2.5 * 2**20
    assert (await caller.remove(2).until()).last.removed
    assert not processes() and not await output(caller) and (await get()).status_code == 404
    assert not [*local_settings.data_dir.glob("servers/instances/*"), *local_settings.data_dir.glob("apps/*/builds/*")]
