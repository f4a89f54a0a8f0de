"""Optional tests for a back end that declares `runs_release_step`."""

import pytest

from shiponce.orchestrator.conformance.caller import Caller, Result
from shiponce.orchestrator.conformance.suite import HANG, MakeSource, Visit, skip_unless_declared
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_UNHEALTHY,
    OPERATION_PROMOTE,
    OPERATION_PUBLISH,
    OPERATION_RENAME,
    OPERATION_ROLLBACK,
    Variable,
)

_SETTINGS = 'start = "python3 -m http.server $PORT --bind $HOST --directory public"\nrelease = "sh release.sh"\n'


def _mode(value: str) -> list[Variable]:
    return [Variable(name="MODE", value=value, unmasked=True), Variable(name="KEY", value="hunter22")]


async def _steps_of(release: Result) -> list[str]:
    """Waits for a release, which must succeed, and returns what its release step printed."""
    assert (await release.until()).last.url, (release.lines, release.last)
    return [line for line in release.lines if line.startswith("step ")]


@pytest.mark.asyncio
class ReleaseStepConformance:
    """Add this to the bases of a BackendConformance class to test the release step.

    Override the fixture `make_source_with_step` if your servers have no `python3`.
    """

    @pytest.fixture
    def make_source_with_step(self, caller: Caller) -> MakeSource:
        """Like `make_source`, but the script is the app's release step."""
        return lambda page, script: caller.upload(
            {"shiponce.toml": _SETTINGS, "release.sh": script, "public/index.html": page}
        )

    async def test_the_step_runs_for_a_publish_preview_or_promote_and_for_nothing_else(
        self, serving: None, caller: Caller, make_source_with_step: MakeSource
    ) -> None:
        await skip_unless_declared(caller, "runs_release_step")
        source = await make_source_with_step("one", 'echo "step $MODE $KEY"')
        live = {"source": source, "variables": _mode("live")}
        artifact = await caller.built(1, source)
        # A released Publish replica names no operation. Its publish differs from its rollback by having a build.
        assert await _steps_of(caller.release(1, artifact, **live)) == ["step live ***"]
        assert await _steps_of(caller.release(2, artifact, deployment="app-1", **live)) == ["step live ***"]
        assert await _steps_of(caller.release(3, artifact, **live)) == []
        assert await _steps_of(caller.release(4, artifact, operation=OPERATION_ROLLBACK, **live)) == []
        rename = caller.release(5, artifact, operation=OPERATION_RENAME, slug="new", previous_slug="app", **live)
        assert await _steps_of(rename) == []

        if (await caller.capabilities()).can_preview:
            artifact = await caller.built_preview(6, source, name := new_preview_name())
            preview = caller.serve_preview(6, artifact, name, source=source, variables=_mode("preview"))
            assert await _steps_of(preview) == ["step preview ***"]
            promote = caller.release(7, artifact, operation=OPERATION_PROMOTE, slug="new", previous_slug="new", **live)
            assert await _steps_of(promote) == ["step live ***"]

    async def test_the_old_release_stays_live_unless_the_step_succeeds(
        self, settings: OrchestratorSettings, caller: Caller, make_source_with_step: MakeSource, visit: Visit
    ) -> None:
        source = await make_source_with_step("two", f'test "$MODE" = hang || exit 3; {HANG}')
        fields = {"source": source, "previous_slug": "app", "operation": OPERATION_PUBLISH}
        async with running(settings):
            await skip_unless_declared(caller, "runs_release_step")
            await caller.publish(1, await make_source_with_step("one", ""))
            failure = (await caller.release(2, await caller.built(2, source), **fields).until()).last.failure
            assert failure.kind == FAILURE_KIND_UNHEALTHY and not failure.release_step_cut_off
            assert await visit("app") == "one"
            artifact = await caller.built(3, source)

        # Only the step that must fail gets a short deadline, so that a slow machine cannot fail the test.
        async with running(settings.model_copy(update={"release_step_timeout_seconds": 3})):
            overdue = await caller.release(3, artifact, variables=_mode("hang"), **fields).until()
            assert overdue.last.failure.release_step_cut_off
            again = await caller.release(4, artifact, deployment="app-3", variables=_mode("hang"), **fields).until()
            assert again.last.failure == overdue.last.failure and again.lines.count("started") <= 1
            assert await visit("app") == "one"

    async def test_the_step_runs_once_across_a_restart(
        self, settings: OrchestratorSettings, caller: Caller, make_source_with_step: MakeSource, visit: Visit
    ) -> None:
        """A back end may also fail the release, if it says that the step was cut off."""
        source = await make_source_with_step(
            "one", 'echo "random:$(od -An -N8 -tx8 /dev/urandom)"; sleep 2; echo ended'
        )
        fields = {"source": source, "operation": OPERATION_PUBLISH}
        async with running(settings):
            await skip_unless_declared(caller, "runs_release_step")
            artifact = await caller.built(1, source)
            before = await caller.release(1, artifact, **fields).until("random:")
            before.call.cancel()
        async with running(settings):
            after = await caller.release(2, artifact, deployment="app-1", **fields).until()
        assert len({line for line in before.lines + after.lines if line.startswith("random:")}) == 1
        if after.last.url:
            assert "ended" in after.lines and await visit("app") == "one"
        else:
            assert after.last.failure.release_step_cut_off and await visit("app") is None
