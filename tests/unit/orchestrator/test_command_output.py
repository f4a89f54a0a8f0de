"""The wait for a command's end, around a freeze of the orchestrator that a real process cannot be given on cue."""

import os
from types import SimpleNamespace

from shiponce.orchestrator.command import output


async def test_a_command_that_ends_during_a_freeze_just_after_a_check_is_not_late(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def has_ended():
        ended, clock.now = clock.now > 0, 100
        return ended

    pipe, writer = os.pipe()
    os.set_blocking(pipe, False)
    try:
        another_job = SimpleNamespace(id="dep-2", app_folder=tmp_path)
        assert await output.CommandOutput("dep-1.release", another_job).wait(pipe, 10, has_ended)
    finally:
        os.close(pipe)
        os.close(writer)
