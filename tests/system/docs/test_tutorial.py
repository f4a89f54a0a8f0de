"""Follows docs/tutorial.md: runs the page's own commands in one shell, and compares their output with the page's."""

import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.paths import REPOSITORY
from tests.support.pebble import pebble
from tests.support.ports import free_address
from tests.support.programs import need
from tests.support.stack import environment
from tests.support.waiting import until

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text()
END_OF_OUTPUT = "--- the command has ended ---"
RESTART_WITH_HTTPS = re.compile(r"```sh\n(SHIPONCE_ACME_EMAIL=.*) shiponce dev\n```")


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


@contextmanager
def shiponce_dev(env):
    with subprocess.Popen(["shiponce", "dev"], env=env) as dev:
        try:
            until(lambda: dev.poll() is not None or Path(env["SHIPONCE_DATA_DIR"], "dev.json").exists(), timeout=240)
            yield
        finally:
            dev.terminate()


def follow(part_of_page, folder, env, curl_options):
    """Runs the commands in a second terminal. `curl_options` keep every request on this machine."""
    expected = list(steps(part_of_page))
    script = f'exec 2>&1\ncurl() {{ command curl {curl_options} "$@"; }}\n'
    script += "".join(f"{command}\necho '{END_OF_OUTPUT}' $?\n" for command, _ in expected)

    shell = subprocess.run(
        ["bash", "-c", script], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )

    results = re.findall(rf"(.*?){END_OF_OUTPUT} (\d+)\n", shell.stdout, re.DOTALL)
    for (command, shown), (printed, exit_code) in zip(expected, results, strict=True):
        assert re.fullmatch(pattern_of(shown), printed), f"$ {command}\n{printed}"
        assert exit_code == ("6" if "Your changes are not live" in shown else "0"), f"$ {command}\n{printed}"
    return len(expected)


def test_every_command_prints_what_the_page_shows(tmp_path, dns_server):
    addresses = {f"{role}_address": free_address() for role in ("publish", "orchestrator", "console", "gateway")}
    gateway = addresses["gateway_address"]
    path = {"PATH": f"{Path(sys.executable).parent}:{need('curl').parent}:{environment()['PATH']}", "no_proxy": "*"}
    settings = {"data_dir": tmp_path / "data", "dns_servers": dns_server.address, **addresses}
    second_terminal = environment(data_dir=settings["data_dir"]) | path
    (folder := tmp_path / "empty").mkdir()
    before, restart, after = RESTART_WITH_HTTPS.split(PAGE.replace(":7480", f":{gateway.split(':')[1]}"))

    with shiponce_dev(environment(**settings) | path):
        assert follow(before, folder, second_terminal, f"--connect-to ::{gateway}") > 40

    for name in ("guests.example.com", "*.apps.example.com"):
        dns_server.add(name, "A", "127.0.0.1")
    with pebble(tmp_path, dns_server, gateway) as authority:
        https = authority.settings["gateway_https_address"]
        curl_options = f"--cacert {authority.root_file} --connect-to :80:{gateway} --connect-to ::{https}"
        # The test's own authority and ports override the page's.
        from_page = dict(pair.split("=") for pair in restart.split())
        with shiponce_dev(from_page | environment(**settings | authority.settings) | path):
            assert follow(after, folder, second_terminal, curl_options) > 5
        assert "guests.example.com" in authority.validated_hosts()
