import pytest

from shiponce.orchestrator import detect
from tests.support.sources import write


@pytest.fixture
def plan(tmp_path):
    """Adds files to the source and returns its plan, after checking that a shiponce.toml can say the same."""

    def plan(files):
        found = detect.plan_for(write(tmp_path, files))
        if found.origin.lower() != "shiponce.toml":
            settings = tmp_path / "shiponce.toml"
            settings.write_text(detect.settings_for(tmp_path, found))
            assert _effect(detect.plan_for(tmp_path)) == _effect(found), settings.read_text()
            settings.unlink()
        return found

    return plan


def _effect(plan):
    commands = " && ".join(command.text for command in plan.commands).replace("(", "").replace(")", "")
    fields = {name: value for name, value in vars(plan).items() if name not in ("detected", "origin", "notes")}
    return type(plan), {**fields, "install": None, "build": commands}
