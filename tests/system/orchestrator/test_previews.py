"""What the conformance suite cannot see of previews on this back end: their files, processes and restarts."""

from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import HEALTH_STATE_MISSING, HEALTH_STATE_RUNNING, OPERATION_PROMOTE
from tests.system.orchestrator.asking import app_health, health_state_becomes, output, prints, serves


async def test_a_preview_shares_nothing_with_the_live_app_or_with_its_promoted_release(
    local_settings, caller, data_server, get, processes
):
    async def read(path, **where):
        return (await get(f"/read/{path}", **where)).text

    name, keys = new_preview_name(), {"data": "store", "release": "echo step >> steps", "files": {"store/a": "seed"}}
    async with running(local_settings):
        artifact = await caller.preview(1, await data_server("preview", **keys), name)
        assert await output(caller) == [] and (await app_health(caller)).state == HEALTH_STATE_MISSING
        assert not (await caller.data()).HasField("current")
        before = set(processes())
        await caller.publish(2, await data_server("live", **keys))
        for path in ("store/a", "server.py"):
            await get(f"/write/{path}")
        assert await read("store/a", slug=name) == "seed"
        for path in ("store/a", "left"):
            await get(f"/write/{path}", slug=name)
        assert await read("store/a") == "live" and before < set(processes())
        await prints(caller, "serving live")
        assert "serving preview" not in await output(caller)

        assert (await caller.release(3, artifact, operation=OPERATION_PROMOTE).until()).last.url
        assert [await read(path) for path in ("page", "left", "steps", "store/a")] == [
            *("preview", "missing", "step\n", "live")
        ]
    shut_down(local_settings.data_dir)
    async with running(local_settings):
        await serves(get, "preview", slug=name)
        await health_state_becomes(caller, HEALTH_STATE_RUNNING)
        assert await read("store/a", slug=name) == "preview"
        before = set(processes())

        assert (await caller.remove_previews(4).until()).last.removed
        assert (await get(slug=name)).status_code == 404 and len(processes()) == len(before) / 2
        assert not list(local_settings.data_dir.glob("apps/*/previews/*"))
        assert [await read(path) for path in ("page", "store/a")] == ["preview", "live"]


async def test_a_preview_is_held_to_the_limits_and_a_failed_one_leaves_nothing(local_settings, caller, data_server):
    local_settings.app_disk_bytes, name = 4 << 20, new_preview_name()
    start = "for n in 1 2 3; do head -c 2000000 /dev/zero > store/$n; done; sleep 600"
    async with running(local_settings):
        artifact = await caller.built_preview(1, await data_server(data="store", start=start), name)
        failure = (await caller.serve_preview(1, artifact, name).until()).last.failure
        assert "4 MiB of disk space" in failure.message
        assert not list(local_settings.data_dir.glob("apps/*/previews/*"))
