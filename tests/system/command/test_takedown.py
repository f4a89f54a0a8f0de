"""What the operator's commands are told in a suspension and a purge."""

import grpc
import pytest

from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Source

COMMIT = Source(reference="4f2a9c1")
NOTE = 'echo "$SHIPONCE_STEP [$SHIPONCE_SLUG] [$SHIPONCE_PURGE]" >> calls'


async def test_without_a_suspend_command_the_call_changes_nothing(configure, caller):
    async with running(configure()):
        assert not (await caller.capabilities()).can_suspend
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await caller.suspend(9).until()
        assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
        await caller.publish(1, COMMIT)


async def test_commands_always_get_a_slug_and_a_failed_one_changes_no_record(configure, caller, host):
    async with running(configure(suspend_command=f"{NOTE}; test ! -e broken", remove_command=NOTE)):
        await caller.publish(1, COMMIT)
        (host / "broken").touch()
        assert (await caller.suspend(2).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert [app.suspended for app in await caller.served_apps()] == [False]
        (host / "broken").unlink()

        # The hosting serves a registered app although the orchestrator has never released it.
        assert (await caller.suspend(1, app="registered").until()).last.removed
        assert (await caller.remove(2, app="registered").until()).last.removed
        for fence in (3, 4):
            assert (await caller.purge(fence, slug="").until()).last.removed
        assert (await caller.suspend(5, slug="").until()).last.removed
    calls = ["suspend [app] []", "suspend [registered] []", "remove [registered] []", "remove [app] [1]"]
    assert (host / "calls").read_text().splitlines() == calls
