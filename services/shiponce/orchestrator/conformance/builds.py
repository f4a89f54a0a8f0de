"""Optional tests for a back end that detects and builds sources itself, as `local` and `kubernetes` do."""

import pytest

from shiponce.orchestrator.conformance.caller import Caller, Result
from shiponce.orchestrator.conformance.suite import MakeSource, Visit, skip_unless_declared
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, Source

# This prints what an earlier build left in the folder where JavaScript tools keep their caches, and replaces it.
_USE_CACHE = """
echo "found: $(cat node_modules/.cache/word 2>/dev/null || echo nothing)"
mkdir -p node_modules/.cache public && echo {word} > node_modules/.cache/word && echo {word} > public/index.html
exit {exit_code}
"""


async def _cache_user(caller: Caller, word: str, exit_code: int = 0) -> Source:
    return await caller.upload(
        {
            "package.json": "{}",
            "shiponce.toml": 'install = "mkdir -p node_modules"\nbuild = "sh build.sh"\noutput = "public"\n',
            "build.sh": _USE_CACHE.format(word=word, exit_code=exit_code),
        }
    )


async def _found_by(build: Result) -> str:
    found = [line.removeprefix("found: ") for line in (await build.until()).lines if line.startswith("found: ")]
    assert len(found) == 1, (build.lines, build.last)
    return found[0]


@pytest.mark.asyncio
class BuildConformance:
    """Add this to the bases of a BackendConformance class to test detection, the build cache and retention."""

    async def test_the_log_says_what_was_detected_before_anything_runs(self, serving: None, caller: Caller) -> None:
        lines = (await caller.build(1, await _cache_user(caller, "one", exit_code=1)).until()).lines
        before = "\n".join(lines[: lines.index("$ mkdir -p node_modules")])
        assert "shiponce.toml" in before and "sh build.sh" in before

    async def test_a_database_beside_a_page_is_refused_with_advice(self, serving: None, caller: Caller) -> None:
        source = await caller.upload({"index.html": "page", "notes.db": b"SQLite format 3\0" + bytes(100)})
        failure = (await caller.build(1, source).until()).last.failure
        assert failure.kind == FAILURE_KIND_BUILD
        assert "notes.db" in failure.message and "shiponce.toml" in failure.message

    async def test_a_cache_passes_only_between_one_apps_successful_builds(self, serving: None, caller: Caller) -> None:
        await caller.publish(1, await _cache_user(caller, "first"))
        failing = await _cache_user(caller, "spoiled", exit_code=1)
        assert await _found_by(caller.build(2, failing)) == "first"
        assert await _found_by(caller.build(3, failing)) == "first"
        assert await _found_by(caller.build(4, failing, no_cache=True)) == "nothing"
        assert await _found_by(caller.build(1, failing, app="other")) == "nothing"
        assert (await caller.remove(5).until()).last.removed
        assert await _found_by(caller.build(6, failing)) == "nothing"

    async def test_a_preview_never_writes_the_cache(self, serving: None, caller: Caller) -> None:
        await skip_unless_declared(caller, "can_preview")
        await caller.publish(1, await _cache_user(caller, "live"))
        await caller.preview(2, await _cache_user(caller, "preview"), new_preview_name())
        assert await _found_by(caller.build(3, await _cache_user(caller, "spoiled", exit_code=1))) == "live"

    async def test_exactly_the_retained_artifacts_can_be_released(
        self, serving: None, settings: OrchestratorSettings, caller: Caller, make_source: MakeSource, visit: Visit
    ) -> None:
        count = settings.retained_releases + 1
        artifacts = [await caller.publish(fence, await make_source(str(fence), "")) for fence in range(1, count + 1)]
        assert (await caller.release(count + 1, artifacts[0]).until()).last.failure.release_lost
        assert await visit("app") == str(count)

        rollback = (await caller.release(count + 2, artifacts[1]).until()).last
        assert set(rollback.retained_artifacts) == set(artifacts[1:]) and await visit("app") == "2"

        assert (await caller.remove(count + 3).until()).last.removed
        assert (await caller.release(count + 4, artifacts[1]).until()).last.failure.release_lost
