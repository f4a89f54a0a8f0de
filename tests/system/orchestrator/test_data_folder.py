"""A data folder that is replaced, moved or copied while its gateway and apps run."""

import shutil
import socket
import subprocess

import pytest

from shiponce.client.connection import split_address
from shiponce.dev.running import is_alive
from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.local import daemons, shut_down
from shiponce.orchestrator.server import running
from tests.support.command_lines import command_line
from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import prints, serves


def copy(source, destination):
    subprocess.run(["cp", "-a", f"{source}/.", destination], check=True)


def running_from(data_dir):
    """The gateway, supervisord, the keepers and everything that they have started."""
    found = [each.process for kind in daemons.Kind for each in daemons.find(kind, data_dir)]
    return {each for process in found for each in [process, *process.children(recursive=True)]}


@pytest.fixture
def other_folder(tmp_path):
    yield tmp_path / "other"
    shut_down(tmp_path / "other")


@pytest.fixture
async def old_processes(local_settings, caller, server):
    """Publishes a server and a site, stops the orchestrator, and gives the processes that it left running."""
    async with running(local_settings):
        await caller.publish(1, await server("server"))
        await caller.publish(1, await caller.upload({"index.html": "site"}), app="site")
    found = running_from(local_settings.data_dir)
    assert any("server.py" in command_line(process) for process in found)
    yield found
    for process in filter(is_alive, found):
        process.kill()


def delete_and_restore(data_dir, other):
    copy(data_dir, other)
    shutil.rmtree(data_dir)
    other.rename(data_dir)
    return data_dir


def rename_aside_and_restore(data_dir, other):
    data_dir.rename(other)
    copy(other, data_dir)
    return data_dir


def move(data_dir, other):
    return data_dir.rename(other)


def move_to_another_disk(data_dir, other):
    copy(data_dir, other)
    shutil.rmtree(data_dir)
    return other


CHANGES = [delete_and_restore, rename_aside_and_restore, move, move_to_another_disk]


@pytest.mark.parametrize("change", CHANGES)
async def test_the_folder_is_served_and_nothing_old_remains(local_settings, old_processes, other_folder, get, change):
    settings = local_settings.model_copy(update={"data_dir": change(local_settings.data_dir, other_folder)})
    caller = Caller(settings)
    async with running(settings), caller.channel:
        await serves(get, "site", slug="site")
        await serves(get, "server")
        await get("/print/NODE_ENV")
        await prints(caller, "production")
        await caller.publish(2, await caller.upload({"index.html": "new"}), app="site")
        assert (await get(slug="site")).text == "new"
        await eventually(lambda: not any(map(is_alive, old_processes)))


@pytest.mark.parametrize("change", [*CHANGES, lambda data_dir, _: shutil.rmtree(data_dir) or data_dir])
async def test_down_ends_the_old_processes(local_settings, old_processes, other_folder, change):
    shut_down(change(local_settings.data_dir, other_folder))
    await eventually(lambda: not any(map(is_alive, old_processes)), timeout=10)


async def test_a_copy_runs_beside_its_original(local_settings, caller, server, other_folder, get):
    local_settings.sandbox = "off"  # Without a sandbox, an app's processes are found by its instance's id.
    async with running(local_settings):
        await caller.publish(1, await server("original"))
    original = running_from(local_settings.data_dir)
    copy(local_settings.data_dir, other_folder)
    next(other_folder.glob("apps/*/builds/*/app/page")).write_text("copy")
    settings = local_settings.model_copy(update={"data_dir": other_folder, "gateway_address": free_address()})
    shut_down(other_folder)
    async with running(settings):
        await serves(get, "copy", path=f"http://{settings.gateway_address}/")
        assert (await caller.remove(2).until()).last.removed
    shut_down(other_folder)
    assert all(map(is_alive, original)) and (await get()).text == "original"


async def test_a_folder_that_was_renamed_aside_and_is_in_use_is_left_alone(
    local_settings, old_processes, other_folder, get
):
    rename_aside_and_restore(local_settings.data_dir, other_folder)
    # This keeps the gateway that was started under the old path running.
    connection = socket.create_connection(split_address(local_settings.gateway_address))
    async with running(local_settings.model_copy(update={"data_dir": other_folder})):
        await serves(get, "server")
        [keeper] = daemons.find(daemons.Kind.KEEPER, other_folder)
        draining, newest = daemons.find(daemons.Kind.GATEWAY, other_folder)
        shut_down(local_settings.data_dir)
        assert all(is_alive(each.process) for each in (keeper, draining, newest))
    connection.close()


async def test_files_restored_in_place_stop_newer_servers_and_restart_older_ones(
    local_settings, caller, server, get, processes, other_folder
):
    """As rsync does, this keeps the folders in which the gateway and supervisord work."""
    data_dir = local_settings.data_dir
    async with running(local_settings):
        await caller.publish(1, await server("kept"))
    copy(data_dir / "servers/instances", other_folder)
    shut_down(data_dir)  # The next supervisord has another key than the one that encrypted the backup's launch file.
    async with running(local_settings):
        await serves(get, "kept")
        await caller.publish(1, await server("newer"), app="newer")
    shutil.rmtree(data_dir / "servers/instances")
    copy(other_folder, data_dir / "servers/instances")
    async with running(local_settings):
        await eventually(lambda: len(processes()) == 1, interval=0.2)
        assert (await get(slug="newer")).status_code == 404
        [kept] = processes()
        kept.kill()
        await eventually(lambda: processes() not in ([], [kept]), interval=0.2)
        await serves(get, "kept")
