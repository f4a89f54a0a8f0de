"""Sources of the kinds that are easily misread are built for real, and what is served is checked."""

import json

import pytest

from shiponce.v1.deployment_pb2 import Variable

pytestmark = pytest.mark.timeout(900)

PNPM_LOCK = """lockfileVersion: '9.0'
settings: {autoInstallPeers: true, excludeLinksFromLockfile: false}
importers:
  .:
    dependencies:
      ms: {specifier: ^2.0.0, version: 2.0.0}
packages:
  ms@2.0.0:
    resolution:
      integrity: sha512-Tpp60P6IUJDTuOq/5Z8cdskzJujfwqfOTkrwIwj7IRISpnkJnT6SyJ4PCPnGMoFjC9ddhal5KVIYtAt97ix05A==
snapshots:
  ms@2.0.0: {}
"""


def server(answer):
    return f"require('http').createServer((q, r) => r.end({answer})).listen(process.env.PORT, process.env.HOST)"


@pytest.fixture
def publish(serving, caller):
    """Publishes files, of which a dict is written as JSON, and returns the build's log."""

    async def publish(files, fence=1, **fields):
        source = await caller.upload(
            {name: each if isinstance(each, str) else json.dumps(each) for name, each in files.items()}
        )
        build = await caller.build(fence, source, **fields).until()
        assert build.last.artifact, (build.lines, build.last)
        release = await caller.release(fence, build.last.artifact, source=source, **fields).until()
        assert release.last.url, (release.lines, release.last)
        return build.lines

    return publish


async def test_flask_beside_a_page_is_run_and_its_files_are_private(publish, get):
    code = 'from flask import Flask, send_file\napp = Flask(__name__)\napp.get("/")(lambda: send_file("index.html"))'
    log = await publish({"index.html": "Notes", "requirements.txt": "flask", "notes.db": "private", "app.py": code})
    assert (await get()).text == "Notes"
    assert [(await get(path)).status_code for path in ("/app.py", "/notes.db")] == [404, 404]
    assert any("notes.db" in line and "lost at the next publish" in line for line in log)


async def test_both_readings_of_an_unclear_source_work_as_advised(publish, caller, get):
    files = {"index.html": "page", "api/run.js": server("'server'")}
    refusal = (await caller.build(1, await caller.upload(files)).until()).last.failure.message
    as_server, as_site = (line.partition(": ")[2] for line in refusal.splitlines()[1:])
    await publish({**files, "shiponce.toml": as_server}, fence=2)
    assert (await get()).text == "server"
    await publish({**files, "shiponce.toml": as_site}, fence=3)
    assert (await get()).text == "page"


async def test_a_development_server_does_not_go_live(publish, get):
    page = "<html><head></head><body>page</body></html>"
    scripts = {"start": "eleventy --serve --port=$PORT", "build": "eleventy"}
    await publish(
        {"package.json": {"scripts": scripts, "devDependencies": {"@11ty/eleventy": "^2"}}, "index.html": page}
    )
    assert (await get()).text == page  # The development server would add its reload script.


async def test_what_the_build_wrote_is_served_and_not_an_uploaded_folder(publish, get):
    scripts = {"build": "mkdir build && printf fresh > build/index.html"}
    await publish({"package.json": {"scripts": scripts}, "dist/index.html": "stale"})
    assert (await get()).text == "fresh"


async def test_the_version_in_a_pnpm_lock_file_is_installed(publish, get):
    package = {"scripts": {"start": "node s.js"}, "dependencies": {"ms": "^2.0.0"}}
    await publish(
        {"package.json": package, "s.js": server("require('ms/package.json').version"), "pnpm-lock.yaml": PNPM_LOCK}
    )
    assert (await get()).text == "2.0.0"


async def test_a_build_for_production_gets_its_tools(publish, get):
    files = {
        "package.json": {"scripts": {"build": "vite build"}, "devDependencies": {"vite": "^5"}},
        "shiponce.toml": 'build = "npm install && npm run build"\noutput = "dist"',
        "index.html": "<p>page</p>",
    }
    await publish(files, variables=[Variable(name="NODE_ENV", value="production")])
    assert "<p>page</p>" in (await get()).text


async def test_the_log_begins_with_the_plan_and_names_the_processes_that_are_not_run(publish, get):
    log = await publish({"Procfile": "web: node s.js\nworker: node w.js\nclock: node c.js", "s.js": server("'up'")})
    assert log[1:6] == [
        "Detected a server, from Procfile",
        "  needs:   node",
        "  start:   node s.js",
        "Line 2 of Procfile (worker) is not run. Only the first web and release lines are.",
        "Line 3 of Procfile (clock) is not run. Only the first web and release lines are.",
    ]
    assert (await get()).text == "up"
