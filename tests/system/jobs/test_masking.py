"""A program's output is masked in a worker, so the orchestrator's own process never searches it for secrets."""

import os
from contextlib import nullcontext

import pytest

from shiponce.orchestrator.disk import Hosting, open_disk_backend
from shiponce.orchestrator.output import Output
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import Source, Variable

SECRET = [Variable(name="KEY", value="hunter22")]
PRINT = "echo key hunter22; seq 20000; printf end"
PRINTED = ["key ***", *map(str, range(1, 20001)), "end"]


@pytest.fixture(autouse=True)
def no_masking_in_this_process(monkeypatch):
    monkeypatch.setattr(Output, "feed", lambda self, data: ["masked on the event loop"])


@pytest.mark.parametrize("backend", ["local", "command"])
async def test_in_a_build(configure, caller, scripted):
    async with running(configure()):
        build = await caller.build(1, await scripted(PRINT), variables=SECRET).until()
    assert build.lines[build.lines.index("key ***") :][: len(PRINTED)] == PRINTED


@pytest.mark.parametrize("backend", ["command"])
async def test_in_release_and_remove_commands(configure, caller, scripted):
    async with running(configure(release_command=PRINT, remove_command="echo removing")):
        artifact = await caller.built(1, await scripted(""))
        assert (await caller.release(1, artifact, variables=SECRET).until()).lines == PRINTED
        assert (await caller.remove(2).until()).lines == ["removing"]


class RunsPrograms(Hosting):
    async def build(self, job):
        for _ in range(2):
            code = await job.run(["sh", "-c", f"{PRINT}; exit 3"], {"PATH": os.defpath}, job.folder)
            job.say(f"exit {code}")

    async def release(self, job):
        return "https://example.com"

    async def remove(self, job):
        pass


@pytest.mark.parametrize("max_log_bytes", [16 << 20, 1024])
async def test_in_a_third_partys_hosting(configure, caller, max_log_bytes):
    settings = configure(max_log_bytes=max_log_bytes)
    async with running(settings, lambda settings: open_disk_backend(settings, nullcontext(RunsPrograms()))):
        build = await caller.build(1, Source(reference="4f2a9c1"), variables=SECRET).until()
    if max_log_bytes > 1024:
        assert build.lines == [*PRINTED, "exit 3"] * 2
    else:  # The programs share the limit, so only the first has its beginning shown.
        assert (build.lines.count("key ***"), build.lines.count("end")) == (1, 2) and len(build.lines) < 1000
