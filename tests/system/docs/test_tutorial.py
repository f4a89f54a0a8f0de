"""Follows docs/tutorial.md: runs the page's own commands in one shell, and compares their output with the page's."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY
from tests.support.ports import free_address
from tests.support.programs import need
from tests.support.stack import environment
from tests.support.waiting import until

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text()
END_OF_OUTPUT = "--- the command has ended ---"


def steps(page):
    """Each command with its expected output. A block whose first line is `# name.ext` is a file to save."""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE):
        if language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, output = step.partition("\n")
                yield command, output
        elif file := re.match(r"# (\w+\.\w+)\n", text):
            yield f"printf %s {shlex.quote(text)} > {file[1]}", ""


def pattern_of(expected):
    """`…` alone on a line stands for any lines, and within a line for any text. Columns may have any width."""
    lines = [
        r"(.*\n)*" if line == "…" else " +".join(map(re.escape, re.split(" +", line))).replace("…", ".*") + r"\n"
        for line in expected.splitlines()
    ]
    return "".join(lines)


@pytest.fixture
def second_terminal(tmp_path):
    """Runs `shiponce dev` on free ports. Gives the environment of a second terminal, and the gateway's port."""
    addresses = {f"{role}_address": free_address() for role in ("publish", "orchestrator", "console", "gateway")}
    data_dir = tmp_path / "data"
    path = {"PATH": f"{Path(sys.executable).parent}:{need('curl').parent}:{environment()['PATH']}"}
    with subprocess.Popen(["shiponce", "dev"], env=environment(data_dir=data_dir, **addresses) | path) as dev:
        try:
            until(lambda: dev.poll() is not None or (data_dir / "dev.json").exists(), timeout=240)
            yield environment(data_dir=data_dir) | path | {"no_proxy": "*"}, addresses["gateway_address"].split(":")[1]
        finally:
            dev.terminate()


def test_every_command_prints_what_the_page_shows(second_terminal, tmp_path):
    env, gateway_port = second_terminal
    expected = list(steps(PAGE.replace(":7480", f":{gateway_port}")))
    assert len(expected) > 20
    script = "exec 2>&1\n" + "".join(f"{command}\necho '{END_OF_OUTPUT}' $?\n" for command, _ in expected)
    (folder := tmp_path / "empty").mkdir()

    shell = subprocess.run(
        ["bash", "-c", script], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )

    results = re.findall(rf"(.*?){END_OF_OUTPUT} (\d+)\n", shell.stdout, re.DOTALL)
    for (command, shown), (printed, exit_code) in zip(expected, results, strict=True):
        assert re.fullmatch(pattern_of(shown), printed), f"$ {command}\n{printed}"
        assert exit_code == ("6" if "Your changes are not live" in shown else "0"), f"$ {command}\n{printed}"
