import re
import signal
import subprocess
import sys
import zipfile

from tests.support.paths import REPOSITORY
from tests.support.stack import environment


def assert_shows_one_build(result):
    assert result.returncode == 0, result.stdout + result.stderr
    answers = re.findall(r"(started|already publishing) +(\S+)$", result.stdout, re.MULTILINE)
    assert sorted(answer for answer, _ in answers) == ["already publishing", "already publishing", "started"]
    assert len({deployment for _, deployment in answers}) == 1
    numbers = [int(number) for number in re.findall(r"^ +(\d+)  ", result.stdout, re.MULTILINE)]
    assert numbers == list(range(1, len(numbers) + 1))
    assert "SUCCEEDED" in result.stdout
    assert re.search(r"Built at \d{4}-", result.stdout)


def test_the_demo_runs_beside_dev_and_leaves_it_alone(terminal, site):
    dev = terminal.dev()
    assert_shows_one_build(terminal.run("demo", **terminal.settings))
    assert terminal.run("publish", site("still here")).returncode == 0
    dev.terminate()
    assert dev.wait() == 0
    assert terminal.processes() == []


def test_ctrl_c_during_the_build_leaves_nothing(terminal):
    demo = terminal.start("demo", until_it_says="BUILDING")
    demo.send_signal(signal.SIGINT)
    assert demo.wait() == 130
    assert "Traceback" not in demo.output()
    assert terminal.processes() == []
    assert list(terminal.data_dir.glob("demos/*")) == []


def test_down_clears_up_after_a_killed_demo(terminal):
    terminal.start("demo", until_it_says="BUILDING").kill()
    assert terminal.run("down").returncode == 0
    assert terminal.processes() == []
    assert list(terminal.data_dir.glob("demos/*")) == []


def test_the_demo_fails_when_its_build_does(terminal, database_url):
    result = terminal.run("demo", database_url=database_url, build_timeout_seconds=0.2)
    assert result.returncode == 1
    assert "The demo failed" in result.stderr
    assert terminal.processes() == []


def test_the_demo_runs_from_the_wheel_alone(terminal, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    # An __init__ makes this copy the whole package, so that nothing missing can come from the checkout.
    (tmp_path / "installed/shiponce/__init__.py").touch()
    env = environment(data_dir=terminal.data_dir) | {"PYTHONPATH": str(tmp_path / "installed")}
    demo = [sys.executable, "-m", "shiponce.cli", "demo"]
    assert_shows_one_build(subprocess.run(demo, env=env, cwd=tmp_path, capture_output=True, text=True))
    assert terminal.processes() == []
