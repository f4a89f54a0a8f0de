"""From the command line, through two replicas and the real orchestrator, to a build's processes and back."""

import secrets
import subprocess

import psutil
import pytest

from shiponce.dev.service import SHIPONCE
from tests.support.waiting import until

ANY_OUTPUT = r"""
printf 'a\0b\377\n10%%\r50%%\r\033]0;title\007plain\n'
head -c 10000000 /dev/zero | tr '\0' x
echo; seq 100000
printf '\346\227'; sleep 0.1; printf '\245 has no end'
"""


@pytest.fixture
def stack(make_stack, host):
    return make_stack(
        replicas=2,
        backend="command",
        build_command='sh "$SHIPONCE_SOURCE_DIR/build.sh"',
        release_command='echo "$SHIPONCE_DEPLOYMENT_ID" >> released',
        app_url="https://{slug}.example.com",
        max_log_bytes=50_000,
    )


@pytest.fixture
def publish(stack, tmp_path):
    """Starts `shiponce publish` on the first replica, and returns it and its deployment's id."""
    started = []

    def publish(script, *options):
        folder = tmp_path / f"edit-{len(started)}"
        folder.mkdir()
        (folder / "build.sh").write_text(script)
        command = [*SHIPONCE, "publish", folder, "--project=shop", *options]
        environment = stack.environment(publish_address=stack.replicas[0].address)
        started.append(process := subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8"))
        return process, next(line for line in process.stdout if line.startswith("Started")).split()[2]

    yield publish
    for process in started:
        with process:
            process.kill()


def end(process):
    output = process.stdout.read()
    return process.wait(), output


def test_cancel_ends_a_stubborn_tree_and_the_newest_edit_goes_live(stack, publish, host):
    seconds = f"600.{secrets.randbelow(10**9)}"

    def sleepers():
        return sum(each.info["cmdline"] == ["sleep", seconds] for each in psutil.process_iter(["cmdline"]))

    stubborn, _ = publish(f"trap '' TERM HUP; (setsid sleep {seconds} &); (env -i sleep {seconds} &); sleep {seconds}")
    until(lambda: sleepers() == 3)
    replaced, _ = publish("echo older edit", "--queue")
    newest, newest_id = publish("echo newest edit", "--queue")
    assert stack.cli("cancel", "shop", publish_address=stack.replicas[1].address).returncode == 0

    assert (end(stubborn)[0], end(newest)[0], sleepers()) == (5, 0, 0)
    code, output = end(replaced)
    assert code == 6 and f"Replaced by deployment {newest_id}" in output and "newest edit" in output
    assert (host / "released").read_text().split() == [newest_id]


def test_any_output_reaches_the_terminal_and_a_full_log_stops_no_build(publish):
    code, output = end(publish(ANY_OUTPUT)[0])
    lines = [line.strip() for line in output.split("\n")]
    assert code == 0 and all(line.isprintable() for line in lines)
    assert {"a\ufffdb\ufffd", "10%", "50%", "plain", "100000", "日 has no end"} <= set(lines)
    assert "x [line cut at 16 KiB]" in output and "lines left out]" in output and "50000" not in lines


def test_output_says_that_it_is_not_collected(stack, publish):
    assert end(publish("true")[0])[0] == 0
    result = stack.cli("output", "shop")
    assert result.returncode == 0 and "does not collect what apps print" in result.stdout + result.stderr
    with stack.client() as client:
        assert (client.get_output("shop"), client.get_collected_output("shop")) == ([], None)
