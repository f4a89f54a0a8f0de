"""Two apps that ask for one slug, as they can after Publish's database was restored."""

from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import Source

COMMIT = Source(reference="abc123")
HELD_RELEASE = 'echo "$SHIPONCE_PROJECT_ID" >> released; echo started; until [ -e go ]; do sleep 0.05; done'


async def test_a_slug_is_kept_from_the_start_of_its_release_and_across_a_restart(configure, caller, host):
    settings = configure(release_command=HELD_RELEASE)

    async def other_is_refused(fence):
        artifact = await caller.built(fence, COMMIT, app="other", slug="app")
        refused = await caller.release(fence, artifact, app="other", slug="app").until()
        assert "Another app is being served as app" in refused.last.failure.message

    async with running(settings):
        first = await caller.release(1, await caller.built(1, COMMIT)).until("started")
        await other_is_refused(1)
        (host / "go").touch()
        assert (await first.until()).last.url
    async with running(settings):
        await other_is_refused(2)
    assert (host / "released").read_text() == "app\n"


async def test_a_failed_release_leaves_its_slug_free(configure, caller):
    async with running(configure(release_command='[ "$SHIPONCE_PROJECT_ID" = other ]')):
        assert (await caller.release(1, await caller.built(1, COMMIT)).until()).last.failure.kind
        await caller.publish(1, COMMIT, app="other", slug="app")
