"""Optional tests for a back end that declares `can_preview`."""

from collections.abc import Awaitable, Callable

import pytest

from shiponce.orchestrator.conformance.caller import Caller
from shiponce.orchestrator.conformance.serving import Get
from shiponce.orchestrator.conformance.suite import HANG, MakeSource, Visit, refused_as_stale, skip_unless_declared
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_BUILD,
    FAILURE_KIND_PLATFORM,
    OPERATION_PROMOTE,
    OPERATION_ROLLBACK,
)

# Takes a slug or a preview's name, and says whether its answers tell search engines to stay away.
IsNoindex = Callable[[str], Awaitable[bool]]


@pytest.mark.asyncio
class PreviewConformance:
    """Add this to the bases of a BackendConformance class to test previews and promotes.

    `visit` is also given previews' names. Override the fixture `get`, as for ServingConformance, or `is_noindex`.
    """

    @pytest.fixture
    def is_noindex(self, get: Get) -> IsNoindex:
        async def check(name: str) -> bool:
            answers = [await get(path, name) for path in ("/", "/any/other/path")]
            return all("noindex" in answer.headers.get("X-Robots-Tag", "") for answer in answers)

        return check

    async def test_a_preview_leaves_the_live_app_alone_until_it_is_promoted(
        self,
        settings: OrchestratorSettings,
        caller: Caller,
        make_source: MakeSource,
        visit: Visit,
        is_noindex: IsNoindex,
    ) -> None:
        name = new_preview_name()
        proposed, live = await make_source("proposed", "echo building"), await make_source("live", "")
        async with running(settings):
            await skip_unless_declared(caller, "can_preview")
            artifact = await caller.built_preview(1, proposed, name)
            served = await caller.serve_preview(1, artifact, name, source=proposed).until()
            assert name in served.last.url
            assert (await visit(name), await visit("app")) == ("proposed", None)
            assert await is_noindex(name)
            if (await caller.capabilities()).can_list_served_apps:
                assert [(app.slug, app.url) for app in await caller.served_apps()] == [("", "")]
            # The preview's artifact is kept, although these are as many releases as the back end keeps.
            await caller.publish(2, await make_source("older", ""))
            previous = await caller.publish(3, live)

        async with running(settings):
            assert (await visit(name), await visit("app")) == ("proposed", "live")
            await refused_as_stale(caller.serve_preview(1, artifact, name, source=proposed).until(), 3)
            promote = caller.release(4, artifact, source=proposed, previous_slug="app", operation=OPERATION_PROMOTE)
            assert (await promote.until()).last.url and "building" not in promote.lines
            assert (await visit(name), await visit("app")) == ("proposed", "proposed")
            assert await is_noindex(name) and not await is_noindex("app")

            assert (await caller.remove_previews(5).until()).last.removed
            assert (await visit(name), await visit("app")) == (None, "proposed")
            rollback = caller.release(6, previous, source=live, previous_slug="app", operation=OPERATION_ROLLBACK)
            assert (await rollback.until()).last.url and await visit("app") == "live"

    async def test_only_the_kept_previews_stay_and_none_displaces_a_release(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        await skip_unless_declared(caller, "can_preview")
        one, two, three = names = [new_preview_name() for _ in range(3)]
        sources = [await make_source(page, "") for page in ("previous", "live", "preview")]
        previous = await caller.publish(1, sources[0])
        await caller.publish(2, sources[1])

        oldest = await caller.preview(3, sources[2], one)
        await caller.preview(4, sources[2], two, kept_previews=[one], previous_slug="app")
        assert [await visit(name) for name in ("app", *names)] == ["live", "preview", "preview", None]
        await caller.preview(5, sources[2], three, kept_previews=[two])
        assert [await visit(name) for name in names] == [None, "preview", "preview"]
        gone = caller.release(6, oldest, source=sources[2], previous_slug="app", operation=OPERATION_PROMOTE)
        assert (await gone.until()).last.failure.kind == FAILURE_KIND_PLATFORM

        assert (await caller.remove_previews(1, app="other").until()).last.removed
        assert (await caller.remove_previews(7, kept_previews=[three]).until()).last.removed
        assert [await visit(name) for name in ("app", *names)] == ["live", None, None, "preview"]
        assert (await caller.release(8, previous, source=sources[0], previous_slug="app").until()).last.url
        assert (await visit("app"), await visit(three)) == ("previous", "preview")

    async def test_a_failed_or_stopped_preview_changes_nothing(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        await skip_unless_declared(caller, "can_preview")
        earlier, name = new_preview_name(), new_preview_name()
        source = await make_source("earlier", "")
        await caller.preview(1, source, earlier)

        failed = await caller.build_preview(2, await make_source("new", "exit 1"), name).until()
        assert failed.last.failure.kind == FAILURE_KIND_BUILD
        hanging = await caller.build_preview(3, await make_source("new", HANG), name).until("started")
        await caller.stop(3)
        assert (await hanging.until()).last.failure.kind == FAILURE_KIND_PLATFORM
        artifact = await caller.built_preview(4, source, name)
        await caller.stop(4)
        assert (await caller.serve_preview(4, artifact, name).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert (await caller.serve_preview(5, "../..", name).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert (await visit(earlier), await visit(name), await visit("app")) == ("earlier", None, None)

    async def test_previews_go_when_the_app_is_taken_offline(
        self, serving: None, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        await skip_unless_declared(caller, "can_preview")
        declared, source = await caller.capabilities(), await make_source("preview", "")
        await caller.preview(1, source, theirs := new_preview_name(), app="other")
        ways = [(caller.remove, True), (caller.purge, declared.can_purge), (caller.suspend, declared.can_suspend)]
        for number, take_offline in enumerate(way for way, is_declared in ways if is_declared):
            await caller.preview(2 * number + 1, source, name := new_preview_name())
            assert (await take_offline(2 * number + 2).until()).last.removed
            assert (await visit(name), await visit(theirs)) == (None, "preview")
