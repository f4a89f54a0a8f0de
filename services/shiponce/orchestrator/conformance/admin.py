"""Optional tests for a back end that declares any of the calls of AppAdminService."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import unquote

import pytest

from shiponce.orchestrator import suspended_page
from shiponce.orchestrator.conformance.caller import Caller
from shiponce.orchestrator.conformance.serving import Get
from shiponce.orchestrator.conformance.suite import HANG, MakeSource, Visit, refused_as_stale
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Variable

# Takes a slug, and says whether its visitors get the page for a suspended app.
IsSuspended = Callable[[str], Awaitable[bool]]
# Takes a text, and names the places in which the back end stores it.
FindStored = Callable[[str], Awaitable[list[str]]]


def _files_that_hold(text: str, folder: Path, source_store_url: str) -> list[str]:
    """Leaves out the source store, because Publish is the one that erases from it."""
    store = Path(unquote(source_store_url.removeprefix("file://")))
    found = []
    for path in folder.rglob("*"):
        try:
            if path.is_file() and not path.is_relative_to(store) and text.encode() in path.read_bytes():
                found.append(str(path))
        except FileNotFoundError:
            continue
    return found


@pytest.mark.asyncio
class AdminConformance:
    """Add this to the bases of a BackendConformance class to test Suspend, Purge and ListServedApps.

    Override the fixture `get`, as for ServingConformance, or `is_suspended` if your page is a different one. Override
    `find_stored` if you store anything outside the data folder, and `capabilities` if you declare only some calls.
    """

    @pytest.fixture
    def capabilities(self) -> pb.GetCapabilitiesResponse:
        return pb.GetCapabilitiesResponse(can_suspend=True, can_purge=True, can_list_served_apps=True)

    @pytest.fixture
    def is_suspended(self, get: Get) -> IsSuspended:
        async def check(slug: str) -> bool:
            answers = [await get(path, slug) for path in ("/", "/index.html", "/any/other/path")]
            return all(
                (answer.status_code, answer.text) == (suspended_page.STATUS, suspended_page.TEXT)
                and "no-store" in answer.headers.get("Cache-Control", "")
                for answer in answers
            )

        return check

    @pytest.fixture
    def find_stored(self, settings: OrchestratorSettings) -> FindStored:
        return lambda text: asyncio.to_thread(_files_that_hold, text, settings.data_dir, settings.source_store_url)

    @pytest.fixture
    def can_suspend(self, capabilities: pb.GetCapabilitiesResponse) -> None:
        if not capabilities.can_suspend:
            pytest.skip("This back end does not declare Suspend.")

    @pytest.fixture
    def can_purge(self, capabilities: pb.GetCapabilitiesResponse) -> None:
        if not capabilities.can_purge:
            pytest.skip("This back end does not declare Purge.")

    @pytest.fixture
    def can_list(self, capabilities: pb.GetCapabilitiesResponse) -> None:
        if not capabilities.can_list_served_apps:
            pytest.skip("This back end does not declare ListServedApps.")

    async def test_a_suspension_lasts_through_a_restart_until_a_release_succeeds(
        self,
        can_suspend: None,
        settings: OrchestratorSettings,
        caller: Caller,
        make_source: MakeSource,
        visit: Visit,
        is_suspended: IsSuspended,
    ) -> None:
        source = await make_source("one", "")
        async with running(settings):
            artifact = await caller.publish(1, source)
            theirs = await caller.publish(1, source, app="other")
            assert (await caller.suspend(2).until()).last.removed
            assert await is_suspended("app") and await visit("other") == "one"
        assert await is_suspended("app")

        async with running(settings):
            await refused_as_stale(caller.release(1, artifact, source=source).until(), 2)
            await refused_as_stale(caller.suspend(1).until(), 2)
            assert (await caller.release(3, theirs, previous_slug="app").until()).last.HasField("failure")
            taking = caller.release(2, theirs, source=source, app="other", slug="app", previous_slug="other")
            assert (await taking.until()).last.failure.kind == FAILURE_KIND_PLATFORM
            assert await is_suspended("app")

            assert (await caller.release(4, artifact, source=source, previous_slug="app").until()).last.url
            assert await visit("app") == "one"
            # A repeated call attaches to the suspension that has ended, and so does not suspend the app again.
            assert (await caller.suspend(4, deployment="app-2").until()).last.removed
            assert await visit("app") == "one"

    async def test_suspend_ends_a_build_and_leaves_other_apps_slugs_alone(
        self,
        can_suspend: None,
        serving: None,
        caller: Caller,
        make_source: MakeSource,
        visit: Visit,
        is_suspended: IsSuspended,
    ) -> None:
        await caller.publish(1, await make_source("one", ""))
        # This app is not live, and the slug that it names belongs to the first.
        assert (await caller.suspend(1, app="other", slug="app").until()).last.removed
        assert await visit("app") == "one"

        build = await caller.build(2, await make_source("two", HANG)).until("started")
        assert (await caller.suspend(3).until()).last.removed
        assert (await build.until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert await is_suspended("app")

        assert (await caller.remove(4).until()).last.removed
        assert await visit("app") is None

    async def test_purge_erases_all_but_the_fence(
        self,
        can_purge: None,
        serving: None,
        caller: Caller,
        make_source: MakeSource,
        visit: Visit,
        find_stored: FindStored,
    ) -> None:
        for app in ("app", "removed", "kept"):
            fields = {
                "app": app,
                "labels": {"note": f"marker-{app}-label"},
                "variables": [Variable(name="WORD", value=f"marker-{app}-variable", unmasked=True)],
            }
            await caller.publish(1, await make_source(f"marker-{app}-page", 'echo "$WORD"'), **fields)
        assert (await caller.remove(2, app="removed").until()).last.removed

        for app in ("app", "removed"):
            first = await caller.purge(3, app=app).until()
            assert first.last.removed and await visit(app) is None
            assert await find_stored(f"marker-{app}-") == []
            again = await caller.purge(4, app=app, deployment=f"{app}-3").until()
            assert again.last.removed and again.lines == first.lines
            await refused_as_stale(caller.purge(2, app=app).until(), 4)
        assert await find_stored("marker-kept-") and await visit("kept") == "marker-kept-page"

        assert (await caller.purge(1, app="unknown").until()).last.removed
        await caller.publish(5, await make_source("new", ""))
        assert await visit("app") == "new"

    async def test_the_listing_has_every_app_with_a_fence(
        self,
        can_list: None,
        capabilities: pb.GetCapabilitiesResponse,
        settings: OrchestratorSettings,
        caller: Caller,
        make_source: MakeSource,
    ) -> None:
        source = await make_source("one", "")
        async with running(settings):
            declared = await caller.capabilities()
            for name in ("can_suspend", "can_purge", "can_list_served_apps"):
                assert getattr(declared, name) == getattr(capabilities, name), name
            artifact = await caller.built(2, source)
            url = (await caller.release(2, artifact, source=source, labels={"plan": "free"}).until()).last.url
            assert (await caller.release(3, "unknown", previous_slug="app").until()).last.HasField("failure")
            await caller.publish(1, source, app="Removed", slug="removed")
            assert (await caller.remove(7, app="Removed", slug="removed").until()).last.removed
            await caller.stop(5, app="app2")
            if capabilities.can_suspend:
                assert (await caller.suspend(3, deployment="suspension").until()).last.removed

        async with running(settings):
            apps = await caller.served_apps()
            assert await caller.served_apps(after="app") == apps[2:]
        assert dict(apps[1].labels) in ({}, {"plan": "free"})
        apps[1].ClearField("labels")
        assert apps == [
            pb.ServedApp(project_id="Removed", fence=7),
            pb.ServedApp(
                project_id="app",
                fence=3,
                deployment_id="app-2",
                slug="app",
                url=url,
                suspended=capabilities.can_suspend,
            ),
            pb.ServedApp(project_id="app2", fence=5),
        ]
