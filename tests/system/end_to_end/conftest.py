import subprocess

import psutil
import pytest

from shiponce.dev import stack as local_stack
from shiponce.dev.running import is_alive
from shiponce.dev.service import SHIPONCE
from tests.support.ports import free_address
from tests.support.stack import cli, environment
from tests.support.waiting import until


class Terminal:
    """A user's shell, with a data folder and ports of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.data_dir = folder / "my data"
        self.settings = {f"{name}_address": free_address() for name in (*local_stack.ROLES, "gateway")}
        self.started = []

    def run(self, *arguments, **settings):
        """Only the data folder is set, unless `settings` say more."""
        return cli(*arguments, env=environment(data_dir=self.data_dir, **settings), cwd=self.folder)

    def start(self, *arguments, until_it_says, **settings):
        path = self.folder / f"output-{len(self.started)}"
        with path.open("w") as output:
            env = environment(data_dir=self.data_dir, **{**self.settings, **settings})
            process = subprocess.Popen([*SHIPONCE, *arguments], env=env, stdout=output, stderr=output)
        process.output = path.read_text
        self.started.append(process)
        until(lambda: until_it_says in process.output() or process.poll() is not None, timeout=240)
        assert until_it_says in process.output()
        return process

    def dev(self, **settings):
        return self.start("dev", until_it_says="shiponce is ready", **settings)

    def processes(self):
        """Every live process that names the data folder, or that has its working folder or its output there."""
        found = []
        for process in psutil.process_iter(["cmdline", "cwd", "open_files"]):
            paths = [file.path for file in process.info["open_files"] or []]
            texts = [*(process.info["cmdline"] or []), process.info["cwd"] or "", *paths]
            if process != psutil.Process() and any(str(self.data_dir) in text for text in texts) and is_alive(process):
                found.append(process)
        return found


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.run("down")
    for process in terminal.started:
        process.kill()
        process.wait()
        print(process.output())


@pytest.fixture
def site(tmp_path):
    """Writes a static app, with a build command if one is given, and returns its folder."""

    def write(text, build=None):
        folder = tmp_path / "shop"
        folder.mkdir(exist_ok=True)
        (folder / "index.html").write_text(text)
        (folder / "shiponce.toml").unlink(missing_ok=True)
        if build:
            (folder / "shiponce.toml").write_text(f"build = '{build}; mkdir out; cp index.html out'\noutput = 'out'\n")
        return folder

    return write
