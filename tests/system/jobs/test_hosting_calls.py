"""What the handlers and the disk back end let through to a Hosting, and what they carry back from it."""

import asyncio
import json
from contextlib import nullcontext

import grpc
import pytest

from shiponce.orchestrator.conformance import PreviewConformance
from shiponce.orchestrator.disk import Hosting, open_disk_backend
from shiponce.orchestrator.failures import ReleaseStepCutOff, ReleaseStepFailed, ReleaseStepTimedOut
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_PLATFORM,
    FAILURE_KIND_UNHEALTHY,
    OPERATION_PREVIEW,
    OPERATION_PUBLISH,
    Source,
)

COMMIT = Source(reference="4f2a9c1")
NAME = f"preview--{'1' * 32}"


class ReleasedHosting(Hosting):
    """It has only the methods that the released version knew, and records each call."""

    def __init__(self):
        self.calls = []

    async def build(self, job):
        self.calls.append("build")

    async def release(self, job):
        self.calls.append("release")
        return f"https://{job.slug}.test"

    async def remove(self, job):
        self.calls.append("remove")


class FullHosting(ReleasedHosting):
    can_preview = can_serve_domains = can_keep_data = runs_release_step = True

    async def serve_preview(self, job):
        self.calls.append("serve_preview")
        return f"https://{job.slug}.test"

    async def set_domains(self, job):
        job.say("setting")
        await self.may_set_domains.wait()

    async def export_data(self, project_id, deleted):
        yield b""
        yield bytes(range(256)) * 20_000


def serving(settings, hosting):
    return running(settings, lambda _: open_disk_backend(settings, nullcontext(hosting)))


async def code_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await call
    return refusal.value.code()


async def test_a_released_hosting_gets_none_of_the_new_calls(configure, caller):
    async with serving(configure(), hosting := ReleasedHosting()):
        for call in (
            caller.build_preview(9, COMMIT, NAME).until(),
            caller.serve_preview(9, "artifact", NAME).until(),
            caller.remove_previews(9).until(),
            caller.set_domains(9, []).until(),
            caller.hosts(),
            caller.data(),
            caller.export_data(),
            caller.import_data(9, await caller.upload({})).until(),
        ):
            assert await code_of(call) == grpc.StatusCode.UNIMPLEMENTED
        with pytest.raises(pytest.skip.Exception):
            await PreviewConformance().test_previews_go_when_the_app_is_taken_offline(None, caller, None, None)
        await caller.publish(1, COMMIT)
    assert hosting.calls == ["build", "release"]


async def test_bad_requests_change_nothing_and_no_build_is_served_as_the_other_kind(configure, caller):
    async with serving(configure(), hosting := FullHosting()):
        published, proposed = await caller.built(1, COMMIT), await caller.built_preview(2, COMMIT, NAME)
        for call in (
            caller.build(9, COMMIT, operation=OPERATION_PREVIEW),
            caller.build(9, COMMIT, slug=NAME),
            caller.release(9, published, operation=OPERATION_PREVIEW),
            caller.release(9, published, slug=NAME),
            caller.serve_preview(9, proposed, "app"),
            caller.serve_preview(9, proposed, NAME, kept_previews=["app"]),
            caller.remove_previews(9, kept_previews=[NAME] * 101),
            caller.set_domains(9, ["../shop.test"]),
            caller.set_domains(9, ["Shop.test"]),
            caller.set_domains(9, ["shop.test"] * 2),
            caller.set_domains(9, [f"shop{number}.test" for number in range(51)]),
            caller.import_data(9, COMMIT),
            caller.import_data(9, Source(archive_digest="../backup")),
        ):
            assert await code_of(call.until()) == grpc.StatusCode.INVALID_ARGUMENT
        for call in (caller.hosts(".."), caller.data(".."), caller.export_data("..")):
            assert await code_of(call) == grpc.StatusCode.INVALID_ARGUMENT

        assert (await caller.release(2, proposed).until()).last.failure.release_lost
        assert (await caller.serve_preview(3, published, NAME).until()).last.failure.release_lost
        assert hosting.calls == ["build", "build"]

        await caller.preview(4, COMMIT, NAME, operation=OPERATION_PUBLISH)
        theirs = await caller.built_preview(1, COMMIT, NAME, app="other")
        assert (
            "this preview's name"
            in (await caller.serve_preview(1, theirs, NAME, app="other").until()).last.failure.message
        )
        assert (await caller.remove(2, app="other", slug=NAME).until()).last.removed
        assert hosting.calls[2:] == ["build", "serve_preview", "build"]

        assert await caller.export_data() == bytes(range(256)) * 20_000  # It is more than one message may hold.


async def test_a_host_is_taken_from_the_moment_that_it_is_being_set(configure, caller):
    hosting = FullHosting()
    hosting.may_set_domains = asyncio.Event()
    async with serving(configure(), hosting):
        first = await caller.set_domains(1, ["shop.test"]).until("setting")
        second = await caller.set_domains(1, ["shop.test"], app="other").until()
        assert "Another app is being served at shop.test" in second.last.failure.message
        hosting.may_set_domains.set()
        assert (await first.until()).last.removed


async def test_a_cut_off_release_step_is_reported_also_after_a_restart(configure, caller):
    cases = [
        (ReleaseStepFailed, FAILURE_KIND_UNHEALTHY, False),
        (ReleaseStepCutOff, FAILURE_KIND_PLATFORM, True),
        (ReleaseStepTimedOut, FAILURE_KIND_UNHEALTHY, True),
    ]

    class Failing(FullHosting):
        async def prepare(self, job):
            raise cases[job.fence - 1][0]("The step went wrong.")

    for _ in range(2):
        async with serving(configure(), Failing()):
            for number, (_, kind, is_cut_off) in enumerate(cases, start=1):
                app = f"app{number}"
                artifact = await caller.built(number, COMMIT, app=app)
                failure = (await caller.release(number, artifact, app=app).until()).last.failure
                assert (failure.kind, failure.release_step_cut_off) == (kind, is_cut_off)


async def test_a_preview_that_a_crash_ends_is_still_a_preview_when_it_is_undone(configure, caller):
    class Preparing(FullHosting):
        async def prepare(self, job):
            job.say("preparing")
            await asyncio.Event().wait()

        async def abandon(self, job):
            self.calls.append((job.is_preview, job.slug, job.old_slugs))

    settings = configure()
    async with serving(settings, FullHosting()):
        await caller.publish(1, COMMIT)
    [record] = settings.data_dir.glob("apps/*/app.json")
    async with serving(settings, Preparing()):
        artifact = await caller.built_preview(2, COMMIT, NAME)
        await caller.serve_preview(2, artifact, NAME).until("preparing")
        at_the_crash = record.read_text()
    record.write_text(at_the_crash)

    async with serving(settings, hosting := Preparing()):
        assert (await caller.serve_preview(2, artifact, NAME).until()).last.failure.kind == FAILURE_KIND_PLATFORM
    assert hosting.calls == [(True, NAME, set())]
    stored = json.loads(record.read_text())
    assert (stored["slug"], stored["previews"], stored["unserved_preview"]) == ("app", {}, "")
