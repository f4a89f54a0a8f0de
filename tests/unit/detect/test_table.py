import pytest

from shiponce.orchestrator.detect import BuildCommand, describe, plan_for
from shiponce.orchestrator.failures import BuildFailed
from tests.support.sources import write

SERVER = "require('http').createServer(() => {}).listen(process.env.PORT)"


def test_each_file_outranks_those_before_it(plan):
    assert plan({"index.html": ""}).output == "."
    assert plan({"package.json": '{"scripts": {"build": "x"}}'}).output == ""
    assert plan({"package.json": '\ufeff{"scripts": {"start": "x"}}'}).start == "npm start"
    process = plan({"Procfile": "\ufeffworker: a\r\n\r\nweb: b c:d\r\n", "requirements.txt": ""})
    assert process.start == "b c:d" and [each.name for each in process.toolchains] == ["python", "node"]
    assert plan({"Dockerfile": ""}).dockerfile == "Dockerfile"
    site = plan({"Shiponce.toml": "\ufeffbuild = 'make'\r\noutput = '.\\a\\b'\r\n"})
    assert (site.build, site.output) == ((BuildCommand("make"),), "a/b")
    assert [note.split()[0] for note in site.notes] == ["Dockerfile", "Procfile"]


def test_the_description_names_the_file_the_commands_and_each_line_that_is_not_run(plan):
    procfile = "# A comment\nweb: node s.js\nworker: node w.js\nrelease: node migrate.js\nweb: node other.js\n"
    assert describe(plan({"Procfile": procfile, "package.json": {"scripts": {"build": "tsc"}}, "fly.toml": ""})) == [
        "Detected a server, from Procfile",
        "  needs:   node",
        "  install: npm install --include=dev --no-audit --no-fund",
        "  build:   npm run build",
        "  release: node migrate.js",
        "  start:   node s.js",
        "Line 3 of Procfile (worker) is not run. Only the first web and release lines are.",
        "Line 5 of Procfile (web) is not run. Only the first web and release lines are.",
        "fly.toml is not used. shiponce does not read it.",
    ]


def test_a_site_that_runs_no_command_does_not_depend_on_its_other_files(plan):
    assert plan({"shiponce.toml": 'output = "."', "package.json": "not JSON"}).commands == ()


@pytest.mark.parametrize("app", [{"Procfile": "web: serve"}, {"Dockerfile": ""}])
def test_a_detected_server_takes_the_one_line_that_a_failed_release_advises(tmp_path, app):
    def plan_with(line):
        return plan_for(write(tmp_path, {**app, "shiponce.toml": line}))

    assert plan_with("port = 3000").port == 3000
    assert plan_with('health_path = "/up"').health_path == "/up"
    assert "missing_page in shiponce.toml is not used" in " ".join(plan_with('missing_page = "404"').notes)


def test_a_detected_site_takes_missing_page_and_refuses_the_keys_of_a_server(tmp_path):
    def plan_with(line):
        return plan_for(write(tmp_path, {"index.html": "", "shiponce.toml": line}))

    assert plan_with('missing_page = "404"').many_pages
    for line in ("port = 3000", 'health_path = "/up"', 'release = "migrate"'):
        with pytest.raises(BuildFailed, match=f"only a server can use.* Remove {line.split()[0]}"):
            plan_with(line)
    assert plan_with("# The line has been removed.").output == "."


@pytest.mark.parametrize(("install", "texts"), [("", ["make"]), ("sh get.sh", ["sh get.sh", "make"])])
def test_install_replaces_the_detected_commands(plan, install, texts):
    found = plan({"shiponce.toml": f'install = "{install}"\nbuild = "make"', "package.json": {}})
    assert [command.text for command in found.commands] == texts


def test_a_key_that_has_no_effect_is_named(plan):
    assert "health_path in shiponce.toml is not used" in plan({"shiponce.toml": 'output="."\nhealth_path="/"'}).notes[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data/notes.db", ""),
        ("Shop.SQLite3", ""),
        ("backend/serve.py", "import http.server"),
        ("backend/api.js", SERVER),
        ("backend/api.ts", "import express from 'express'\nexpress().listen(3000)"),
        ("api/hello.js", "export default function handler(req, res) {}"),
        ("lib/app.js", "const express = require('express')"),
        ("lib/a.js", "const fs = require('fs'),\n    http = require('http')\nhttp.createServer().listen(1)"),
        ("lib/b.mjs", "import {\n  createServer\n} from 'node:http'\ncreateServer().listen(1)"),
        ("lib/chat.js", "const { WebSocketServer } = require('ws')"),
        ("src/main.ts", "import { NestFactory } from '@nestjs/core'"),
        ("contact.php", "<?php mail($to);"),
        ("app.rb", "require 'sinatra'"),
    ],
)
def test_private_files_beside_a_page_are_served_only_on_request(plan, name, content):
    with pytest.raises(BuildFailed, match=name) as refusal:
        plan({"index.html": "", name: content})
    as_server, as_site = (line.partition(": ")[2] for line in str(refusal.value).splitlines()[1:])
    assert as_server.startswith(("start = ", "dockerfile = "))
    assert plan({"shiponce.toml": as_site}).output == "."


def test_code_that_is_not_a_server_does_not_stop_a_site(plan):
    files = {
        "index.html": "",
        "app.js": "router.listen(draw)",
        "bundle.js": "!function(){var e=require('http');e.listen(1)}()",
        "api/client.js": "export default function load(url) {}",
        "img/ehthumbs.db": "",
        "tools/serve.py": "from http.server import SimpleHTTPRequestHandler, test",
        "resize.py": "import sys",
        "node_modules/express/index.js": SERVER,
    }
    assert plan(files).output == "."


@pytest.mark.parametrize(
    ("page", "said"),
    [
        ("\ufeff---\r\nlayout: home\r\n---", ["index.html is a template"]),
        ('<script src="/src/main.tsx" type="module">', ["index.html loads /src/ma"]),
        ('<script type="text/babel" src="app.jsx">', []),
        ('<script type="module" src="app.ts.js">', []),
    ],
)
def test_a_page_that_needs_a_build_is_named(plan, page, said):
    assert [note[:24] for note in plan({"index.html": page}).notes] == said


def test_server_code_beside_a_built_site_is_named(plan):
    package = {"scripts": {"build": "vite build"}}
    (note,) = plan({"package.json": package, "server.js": SERVER}).notes
    assert note.startswith("server.js looks like server code") and note.endswith('start = "node server.js"')


@pytest.mark.parametrize(
    ("name", "content"),
    [("notes.db", ""), ("db.js", "require('better-sqlite3')"), ("db.py", "URL = 'sqlite:///app.db'")],
)
def test_a_server_is_told_that_its_sqlite_file_will_be_lost(plan, name, content):
    assert plan({"Procfile": "web: ./run"}).notes == ()
    (note,) = plan({name: content}).notes
    assert note.startswith(name) and "lost at the next publish" in note


def test_a_link_out_of_the_source_is_not_read(plan, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "version"
    outside.write_text("private")
    (tmp_path / ".nvmrc").symlink_to(outside)
    assert plan({"package.json": {"scripts": {"start": "x"}}}).toolchains[0].version == ""


def test_files_as_windows_names_them(plan):
    with pytest.raises(BuildFailed, match="Rename it to Procfile"):
        plan({"Procfile.txt": "web: a", "index.html": "", "Requirements.TXT": ""})
    assert plan({"procfile": "web: a"}).install[-1].text.endswith("-r Requirements.TXT")
    with pytest.raises(BuildFailed, match=r"Rename it to package\.json"):
        plan({"package.json.txt": "{}"})


@pytest.mark.parametrize(
    ("build", "steps"), [("npm ci&&tsc", 1), ("uv sync", 1), ("npm run build:ci", 2), ("node sync-assets.js", 2)]
)
def test_dependencies_are_installed_unless_the_build_does_it(plan, build, steps):
    assert len(plan({"shiponce.toml": f'build = "{build}"\nstart = "a"', "package.json": "{}"}).commands) == steps


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("shiponce.toml", 'ouput = "a"', "Did you mean output"),
        ("shiponce.toml", "output = dist", "not valid TOML"),
        ("shiponce.toml", "output = 1", "must be text"),
        ("shiponce.toml", 'output = "../a"', "inside the source"),
        ("shiponce.toml", 'output = "a"\nstart = "b"', "exactly one"),
        ("shiponce.toml", 'output = "a"'.encode("utf-16"), "UTF-16"),
        ("shiponce.toml", r'output = "dist\browser"', "Write paths with /"),
        ("shiponce.toml", r'dockerfile = "docker\test"', "Write paths with /"),
        ("shiponce.toml", r'start = "node bin\run.js"', "Write paths with /"),
        ("shiponce.toml", 'health_path = "/"', "does not say how to run the app"),
        ("shiponce.toml", 'install = "a"', "nothing to publish"),
        ("shiponce.toml", 'output = "a"\nmissing_page = "no"', '"home" or "404"'),
        ("package.json", {"packageManager": "deno@2"}, "Name npm, pnpm, yarn or bun"),
        ("package.json", r'{"main": "\ud800"}', "not valid JSON"),
        ("package.json", {"scripts": {"start": "webpack serve"}}, "starts a development server"),
        ("shiponce.toml", 'output = "a"\nport = 80', "only a server has a port"),
        ("shiponce.toml", 'start = "a"\nport = 70000', "from 1 to 65535"),
        ("shiponce.toml.txt", "", "Rename it"),
        ("shiponce.toml", '#\xa0\nstart = "npm\xa0start"', "Line 2 of shiponce.toml has a no-break space"),
        ("Procfile", "web: npm\xa0start", "no-break space"),
        ("package.json", "[]", "must be an object"),
        ("package.json", "{}", '"start" or "build"'),
        ("Procfile", "worker: a", "no web process"),
        ("Index.HTML", "", "no index.html"),
        ("notes.md", "", "has notes.md"),
    ],
)
def test_a_mistake_gets_its_cure(plan, name, content, said):
    with pytest.raises(BuildFailed, match=said):
        plan({name: content})
