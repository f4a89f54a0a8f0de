"""Times a one-line edit until the gateway serves it, beside the same app's bare build or start-up.

Usage: python edit.py [APP ...]

Set TEST_APPS_DIR to keep the generated apps in that folder, so that the next run need not generate them again.
"""

import http.client
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness import REPS, Figures
from tests.apps import harness as generators
from tests.apps import language_apps, node_apps
from tests.support.ports import free_address
from tests.support.stack import Stack

SHIPONCE = Path(sys.executable).with_name("shiponce")
POLL_SECONDS = 0.01
DRAIN_SECONDS = 3  # An old server with no visitors is stopped within this time.
GENERATED = {app.name: app for app in node_apps.APPS}
FASTAPI = generators.App(
    "fastapi",
    "mkdir app",
    "a FastAPI app",
    "Python 3.",
    files={"main.py": language_apps.FASTAPI, "requirements.txt": "fastapi==0.163.2\nuvicorn\n", **language_apps.STYLE},
)


@dataclass(frozen=True)
class Case:
    app: generators.App
    file: str
    text: str  # An edit adds a random word after this text in that file.
    install: str = "npm install --no-audit --no-fund"
    start: str = ""  # If it is set, the bare time is this command's until it answers, and not that of `npm run build`.
    is_in_script: bool = False  # Whether the edit is served in the page's script, and not in the page.

    def target_seconds(self, bare_seconds: float) -> float:
        return bare_seconds + 2 if self.start else 1.2 * bare_seconds + 1


CASES = {
    "vite": Case(GENERATED["vite"], "src/counter.js", "ount is", is_in_script=True),
    "vite-react": Case(GENERATED["vite-react"], "src/App.tsx", "ount is", is_in_script=True),
    "next": Case(GENERATED["next"], "app/page.tsx", "Hello world"),
    "express": Case(GENERATED["express"], "routes/index.js", "title: 'Express", start="npm start"),
    "fastapi": Case(
        FASTAPI,
        "main.py",
        language_apps.PAGE,
        install="python3 -m venv .venv && .venv/bin/pip install --quiet -r requirements.txt",
        start=".venv/bin/uvicorn main:app --port $PORT",
    ),
}


class Comparison:
    """One app in two folders. One is published, and the other is built or started as its author would do it."""

    def __init__(self, case: Case, stack: Stack, work: Path) -> None:
        self._case, self._stack = case, stack
        generated = generators.generate(case.app, Path(os.environ.get("TEST_APPS_DIR", work)), work)
        self._original = (generated / case.file).read_text()
        assert case.text in self._original, f"{case.file} has changed, and no longer has {case.text!r}."
        self._published = shutil.copytree(generated, work / "published" / case.app.name)
        self._bare = shutil.copytree(generated, work / "bare")
        # Otherwise Next.js reports each build to its maker, and waits for the answer.
        stack.cli("vars", "set", "--unmasked", "NEXT_TELEMETRY_DISABLED=1", cwd=self._published).check_returncode()
        first = stack.cli("publish", self._published)
        assert first.returncode == 0, first.stdout + first.stderr
        self._environment = os.environ | {"PATH": _path_with_same_toolchains(first.stdout), "CI": "true"}
        self._environment["NEXT_TELEMETRY_DISABLED"] = "1"
        self._run_bare(case.install)
        wait_until_idle(stack)

    def time_publish(self) -> Figures:
        """The page is requested once the log reports the switch. Polling the old server would slow the build."""
        word, log, served = self._edit(self._published), "", 0.0
        options = {"env": self._stack.environment(), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        began = time.monotonic()
        with subprocess.Popen([SHIPONCE, "publish"], cwd=self._published, text=True, **options) as command:
            for line in command.stdout:
                log += line
                if "Serving at " in line and self._serves(self._stack.gateway_address, self._case.app.name, word):
                    served = time.monotonic() - began
        exited = time.monotonic() - began
        assert command.returncode == 0 and served, f"The edit was not served.\n{log}"
        return {"served_s": served, "exited_s": exited, "background_s": wait_until_idle(self._stack)}

    def time_bare(self) -> Figures:
        word, began = self._edit(self._bare), time.monotonic()
        if not self._case.start:
            self._run_bare("npm run build")
            return {"bare_s": time.monotonic() - began}
        address = free_address()
        environment = self._environment | {"PORT": address.rpartition(":")[2], "NODE_ENV": "production"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            self._case.start, shell=True, cwd=self._bare, env=environment, start_new_session=True, **quiet
        ) as server:
            try:
                while not self._serves(address, "bare", word):
                    assert server.poll() is None and time.monotonic() < began + 60, "The bare server did not answer."
                    time.sleep(POLL_SECONDS)
                return {"bare_s": time.monotonic() - began}
            finally:
                os.killpg(server.pid, signal.SIGKILL)

    def _edit(self, folder: Path) -> str:
        word, text = secrets.token_hex(6), self._case.text
        (folder / self._case.file).write_text(self._original.replace(text, f"{text} {word}", 1))
        return word

    def _run_bare(self, command: str) -> None:
        done = subprocess.run(command, shell=True, cwd=self._bare, env=self._environment, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    def _serves(self, address: str, slug: str, word: str) -> bool:
        page = _get(address, slug, "/")
        if self._case.is_in_script and (script := re.search(r'src="(/[^"]+\.js)"', page)):
            return word in _get(address, slug, script[1])
        return word in page


def wait_until_idle(stack: Stack) -> float:
    """Waits for the work that follows a switch, which would slow the next timing. Returns how long that work took."""
    orchestrator, began = psutil.Process(stack.orchestrator.process.pid), time.monotonic()
    busy_until = began
    while time.monotonic() < max(began + DRAIN_SECONDS, busy_until + 1):
        # The orchestrator copies and deletes files both itself and through programs. It is nearly idle otherwise.
        with suppress(psutil.NoSuchProcess):
            if orchestrator.cpu_percent(0.25) > 20 or any(
                each.name() in ("cp", "rm") for each in orchestrator.children()
            ):
                busy_until = time.monotonic()
    return busy_until - began


def _path_with_same_toolchains(log: str) -> str:
    """The bare commands get the same version of Node.js or Python as the platform chose."""
    packages = {"Node.js": "nodejs", "Python": "python"}
    fetched = re.findall(r"Using the fetched (Node\.js|Python) (\d+(?:\.\d+)*)", log)
    folders = [str(generators.fetch_tool(f"{packages[name]} =={version}") / "bin") for name, version in fetched]
    return os.pathsep.join([*folders, os.environ["PATH"]])


def _get(address: str, slug: str, path: str) -> str:
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        try:
            connection.request("GET", path, headers={"Host": f"{slug}.localhost"})
        except ConnectionRefusedError:
            return ""
        return connection.getresponse().read().decode()


def compare(case: Case, stack: Stack, work: Path) -> list[Figures]:
    """The two sides swap places in each round. The first round does not count, so that neither is measured cold."""
    comparison = Comparison(case, stack, work)
    sides, rounds = [comparison.time_bare, comparison.time_publish], []
    for _ in range(1 + REPS):
        figures = sides[0]() | sides[1]()
        rounds.append(figures | {"target_s": case.target_seconds(figures["bare_s"])})
        sides.reverse()
    return rounds[1:]


def main() -> None:
    # With this set, an editable install would compile the command's code at every start. A user's install does not.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Only the results may reach stdout. An app's generator prints there too, so the descriptor itself is redirected.
    real_stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    results = {}
    for name in sys.argv[1:] or CASES:
        with (
            tempfile.TemporaryDirectory() as folder,
            Stack(Path(folder), os.environ["DATABASE_URL"], database_schema=name.replace("-", "_")) as stack,
        ):
            results[name] = compare(CASES[name], stack, Path(folder))
    print(json.dumps(results), file=real_stdout, flush=True)


if __name__ == "__main__":
    main()
