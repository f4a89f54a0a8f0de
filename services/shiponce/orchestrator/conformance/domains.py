"""Optional tests for a back end that declares `can_serve_domains`."""

import pytest

from shiponce.orchestrator.conformance.caller import Caller
from shiponce.orchestrator.conformance.suite import MakeSource, Visit, refused_as_stale, skip_unless_declared
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM

_SHOP, _WWW = "shop.custom.test", "www.custom.test"  # No DNS server has a name that ends in .test.


@pytest.mark.asyncio
class DomainConformance:
    """Add this to the bases of a BackendConformance class to test custom domains. Override the fixture `visit_host`."""

    @pytest.fixture
    def visit_host(self) -> Visit:
        raise NotImplementedError("Return an async function from a host name to the page that it serves, or None.")

    async def test_domains_follow_the_live_release(
        self, settings: OrchestratorSettings, caller: Caller, make_source: MakeSource, visit: Visit, visit_host: Visit
    ) -> None:
        one, two = await make_source("one", ""), await make_source("two", "")
        async with running(settings):
            await skip_unless_declared(caller, "can_serve_domains")
            assert (await caller.set_domains(1, [_SHOP], slug="").until()).last.removed
            assert await visit_host(_SHOP) is None
            first = await caller.publish(2, one)
            assert (await caller.set_domains(3, [_SHOP, _WWW]).until()).last.removed
            assert (await visit_host(_SHOP), await visit_host(_WWW)) == ("one", "one")

        async with running(settings):
            await refused_as_stale(caller.set_domains(2, []).until(), 3)
            assert await caller.hosts() == [_SHOP, _WWW]
            await caller.publish(4, two)
            assert await visit_host(_SHOP) == "two"
            if (await caller.capabilities()).can_preview:
                await caller.preview(5, await make_source("preview", ""), new_preview_name())
                assert await visit_host(_SHOP) == "two"
            assert (await caller.release(6, first, source=one, previous_slug="app").until()).last.url
            assert await visit_host(_SHOP) == "one"
            assert (await caller.release(7, first, source=one, slug="renamed", previous_slug="app").until()).last.url
            await caller.publish(1, two, app="other", slug="app")  # The domains must not stay with the old slug.
            assert (await visit_host(_SHOP), await visit_host(_WWW)) == ("one", "one")

            assert (await caller.set_domains(8, [_WWW], slug="renamed").until()).last.removed
            assert (await visit_host(_SHOP), await visit_host(_WWW), await visit("renamed")) == (None, "one", "one")
            assert await caller.hosts() == [_WWW]

    async def test_a_host_has_one_owner_and_goes_with_its_app(
        self, serving: None, caller: Caller, make_source: MakeSource, visit_host: Visit
    ) -> None:
        await skip_unless_declared(caller, "can_serve_domains")
        declared, source = await caller.capabilities(), await make_source("owner", "")
        artifact = await caller.publish(1, source)
        await caller.publish(1, await make_source("other", ""), app="other")
        assert (await caller.set_domains(2, [_SHOP]).until()).last.removed
        refused = await caller.set_domains(2, [_SHOP, _WWW], app="other").until()
        assert refused.last.failure.kind == FAILURE_KIND_PLATFORM
        assert (await visit_host(_SHOP), await visit_host(_WWW)) == ("owner", None)
        assert await caller.hosts("other") == []

        if declared.can_suspend:
            assert (await caller.suspend(3).until()).last.removed
            assert await visit_host(_SHOP) not in ("owner", None)
            assert (await caller.release(4, artifact, source=source, previous_slug="app").until()).last.url
            assert await visit_host(_SHOP) == "owner"

        assert (await caller.remove(5).until()).last.removed
        await caller.publish(6, source)
        assert await visit_host(_SHOP) is None and await caller.hosts() == []
        assert (await caller.set_domains(3, [_SHOP], app="other").until()).last.removed
        assert await visit_host(_SHOP) == "other"
        if declared.can_purge:
            assert (await caller.purge(4, app="other").until()).last.removed
            assert await visit_host(_SHOP) is None and await caller.hosts("other") == []
