"""Tests the behaviour that orchestrator.proto promises."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import grpc
import pytest
import pytest_asyncio

from shiponce.orchestrator.conformance.caller import Caller
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.errors import detail_of
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_PLATFORM, Source, Variable
from shiponce.v1.errors_pb2 import StaleFence

# Takes a page and a shell script, and returns a source whose build runs the script and whose release serves the page.
MakeSource = Callable[[str, str], Awaitable[Source]]
Visit = Callable[[str], Awaitable[str | None]]

HANG = "echo started; sleep 600"
_UNIQUE = "od -An -N8 -tx8 /dev/urandom"  # This prints something different each time, which reveals a repeated build.


async def refused_as_stale(call: Awaitable[object], current_fence: int) -> None:
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await call
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert detail_of(refusal.value, StaleFence) == StaleFence(current_fence=current_fence)


async def skip_unless_declared(caller: Caller, capability: str) -> None:
    if not getattr(await caller.capabilities(), capability):
        pytest.skip(f"This back end does not declare {capability}.")


@pytest.mark.asyncio
class BackendConformance:
    """Subclass this to test a back end, and override the fixtures `settings` and `visit`.

    Override `make_source` too if your builds do not read shiponce.toml.
    """

    @pytest.fixture
    def address(self) -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return f"127.0.0.1:{probe.getsockname()[1]}"

    @pytest.fixture
    def base_settings(self, tmp_path: Path, address: str) -> OrchestratorSettings:
        return OrchestratorSettings(
            data_dir=tmp_path / "data", orchestrator_address=address, orchestrator_token="test", retained_releases=2
        )

    @pytest.fixture
    def settings(self, base_settings: OrchestratorSettings) -> OrchestratorSettings:
        raise NotImplementedError("Return base_settings.model_copy(update=...), naming your back end.")

    @pytest.fixture
    def visit(self) -> Visit:
        raise NotImplementedError("Return an async function from a slug to the page that it serves, or None.")

    @pytest.fixture
    def make_source(self, caller: Caller) -> MakeSource:
        settings = 'build = "sh build.sh"\noutput = "public"\n'
        return lambda page, script: caller.upload(
            {"shiponce.toml": settings, "build.sh": script, "public/index.html": page}
        )

    @pytest_asyncio.fixture
    async def caller(self, settings: OrchestratorSettings) -> AsyncIterator[Caller]:
        caller = Caller(settings)
        async with caller.channel:
            yield caller

    @pytest_asyncio.fixture
    async def serving(self, settings: OrchestratorSettings) -> AsyncIterator[None]:
        async with running(settings):
            yield

    async def test_only_a_release_moves_traffic(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        await caller.publish(1, await make_source("one", ""))
        failed = await caller.build(2, await make_source("two", "echo oops; exit 1")).until()
        assert "oops" in failed.lines and failed.last.failure.kind == FAILURE_KIND_BUILD
        artifact = await caller.built(3, await make_source("three", ""))
        assert await visit("app") == "one"
        assert (await caller.release(3, artifact).until()).last.url
        assert await visit("app") == "three"

    async def test_repeated_calls_share_one_build(self, serving: None, caller: Caller, make_source: MakeSource) -> None:
        source = await make_source("one", _UNIQUE)
        builds = list(await asyncio.gather(*(caller.build(1, source).until() for _ in range(3))))
        builds.append(await caller.build(2, source, deployment="app-1").until())
        assert builds[0].last.artifact
        assert all((build.lines, build.last.artifact) == (builds[0].lines, builds[0].last.artifact) for build in builds)

    async def test_work_outlives_its_call_and_resumes_from_a_cursor(
        self, serving: None, caller: Caller, make_source: MakeSource
    ) -> None:
        source = await make_source("one", f"{_UNIQUE}; echo started; sleep 1; seq 500")
        first = await caller.build(1, source).until("started")
        first.call.cancel()
        rest = await caller.build(2, source, deployment="app-1", cursor=first.cursor).until()
        whole = await caller.build(2, source, deployment="app-1").until()
        assert rest.last.artifact and "500" in whole.lines
        assert first.lines + rest.lines == whole.lines

    async def test_a_build_continues_under_a_new_owner_while_the_old_one_is_still_calling(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        source = await make_source("one", f"{_UNIQUE}; echo started; sleep 2; echo finished")
        old = await caller.build(1, source).until("started")  # This stream stays open during the takeover.
        new = await caller.build(2, source, deployment="app-1", cursor=old.cursor).until()
        assert new.last.artifact

        await refused_as_stale(caller.build(1, source).until(), 2)
        await refused_as_stale(caller.release(1, new.last.artifact).until(), 2)
        await refused_as_stale(caller.stop(1), 2)
        old.call.cancel()

        whole = await caller.build(2, source, deployment="app-1").until()
        assert old.lines + new.lines == whole.lines and "finished" in whole.lines
        assert (await caller.release(2, new.last.artifact, deployment="app-1", source=source).until()).last.url
        assert await visit("app") == "one"

    async def test_a_lower_fence_can_do_nothing(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        source = await make_source("old", "")
        artifact = await caller.built(1, source)
        await caller.publish(5, await make_source("new", ""))
        await refused_as_stale(caller.build(1, source).until(), 5)
        await refused_as_stale(caller.release(1, artifact).until(), 5)
        await refused_as_stale(caller.remove(4).until(), 5)
        await refused_as_stale(caller.stop(4), 5)
        assert await visit("app") == "new"

    @pytest.mark.parametrize("fence", [1, 2])
    async def test_another_deployment_stops_the_running_one(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit, fence: int
    ) -> None:
        old = await caller.build(1, await make_source("old", HANG)).until("started")
        await caller.publish(fence, await make_source("new", ""), deployment="other")
        assert (await old.until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert await visit("app") == "new"

    @pytest.mark.parametrize("fence", [1, 2])
    async def test_stop_ends_its_own_work_and_older_work(
        self, serving: None, caller: Caller, make_source: MakeSource, fence: int
    ) -> None:
        build = await caller.build(1, await make_source("one", f"trap '' TERM; {HANG}")).until("started")
        await caller.stop(fence)
        assert (await build.until()).last.failure.kind == FAILURE_KIND_PLATFORM

    async def test_stopped_work_never_starts(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        source = await make_source("one", "echo started")
        await caller.stop(1)
        build = await caller.build(1, source).until()
        assert build.last.failure.kind == FAILURE_KIND_PLATFORM and "started" not in build.lines
        artifact = await caller.built(2, source)
        await caller.stop(2)
        assert (await caller.release(2, artifact).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert await visit("app") is None

    async def test_a_release_that_races_a_stop_reports_the_truth(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        for fence in range(1, 7):
            artifact = await caller.built(fence, await make_source(str(fence), ""))
            release = asyncio.create_task(caller.release(fence, artifact).until())
            await asyncio.sleep(0.002 * (fence - 1) ** 2)
            await caller.stop(fence)
            is_live = await visit("app") == str(fence)
            assert bool((await release).last.url) == is_live
            assert bool((await caller.release(fence, artifact).until()).last.url) == is_live

    async def test_rollback_to_a_retained_artifact(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        sources = [await make_source(page, "") for page in ("one", "two")]
        one, two = await caller.publish(1, sources[0]), await caller.publish(2, sources[1])
        retained = (await caller.release(3, one, source=sources[0]).until()).last.retained_artifacts
        assert await visit("app") == "one"
        assert not retained or {one, two} <= set(retained)

    async def test_only_the_apps_own_artifacts_are_released(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        theirs = await caller.publish(1, await make_source("theirs", ""), app="other")
        for fence, artifact in enumerate([theirs, "../..", "/etc"], start=1):
            assert (await caller.release(fence, artifact).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert await visit("app") is None

    async def test_rename_moves_the_route(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        source = await make_source("one", "")
        artifact = await caller.publish(1, source)
        await caller.release(2, artifact, source=source, slug="renamed", previous_slug="app").until()
        assert (await visit("app"), await visit("renamed")) == (None, "one")

    async def test_no_app_takes_over_or_removes_another_apps_slug(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        """Publish asks for each of these only after its database was restored to before the slug had its owner."""
        await caller.publish(1, await make_source("owner", ""))
        source = await make_source("other", "")
        artifact = await caller.built(1, source, app="other", slug="app")
        refused = await caller.release(1, artifact, source=source, app="other", slug="app").until()
        assert refused.last.failure.kind == FAILURE_KIND_PLATFORM
        assert await visit("app") == "owner"

        artifact = await caller.built(2, source, app="other")
        await caller.release(2, artifact, source=source, app="other", previous_slug="app").until()
        assert (await visit("app"), await visit("other")) == ("owner", "other")

        for fence in (3, 4):
            assert (await caller.remove(fence, app="other", slug="app").until()).last.removed
            assert (await visit("app"), await visit("other")) == ("owner", None)

    async def test_ids_that_differ_by_case_are_two_apps(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        await caller.publish(9, await make_source("lower", ""))
        await caller.publish(1, await make_source("upper", ""), app="APP", slug="upper")
        assert (await visit("app"), await visit("upper")) == ("lower", "upper")

    async def test_remove_frees_the_slug_and_keeps_the_fence(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        source = await make_source("one", "")
        assert (await caller.remove(1).until()).last.removed
        await caller.publish(2, source)
        assert (await caller.remove(3).until()).last.removed
        assert await visit("app") is None
        await refused_as_stale(caller.build(2, source).until(), 3)
        await caller.publish(1, source, app="other", slug="app")
        assert await visit("app") == "one"

    async def test_any_output_arrives_masked(self, serving: None, caller: Caller, make_source: MakeSource) -> None:
        script = r"""printf 'a\0b\377\n'; head -c 10000000 /dev/zero | tr '\0' x; printf '\n%s' "$KEY $MODE" """
        variables = [Variable(name="KEY", value="hunter22"), Variable(name="MODE", value="shown", unmasked=True)]
        build = await caller.build(1, await make_source("one", script), variables=variables).until()
        assert build.last.artifact
        assert {"a\0b\ufffd", "*** shown"} <= set(build.lines)
        assert any(line.startswith("xxx") and "cut" in line for line in build.lines)

    async def test_a_restart_keeps_fences_results_and_logs(
        self, settings: OrchestratorSettings, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        source = await make_source("one", _UNIQUE)
        async with running(settings):
            await caller.publish(2, source)
            before = await caller.build(2, source).until()
        assert await visit("app") == "one"
        async with running(settings):
            await refused_as_stale(caller.build(1, source).until(), 2)
            after = await caller.build(2, source).until()
            assert (after.lines, after.last.artifact) == (before.lines, before.last.artifact)
