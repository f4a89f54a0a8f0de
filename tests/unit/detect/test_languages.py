"""The rules for Python, Go, Rust, MkDocs and Hugo. tests/apps runs their commands on real apps."""

import re

import pytest

from shiponce.orchestrator.detect import StaticSitePlan, Toolchain, plan_for
from shiponce.orchestrator.failures import BuildFailed

FLASK = "from flask import Flask\napp = Flask(__name__)\n"
FASTAPI = "import fastapi\napi: fastapi.FastAPI = fastapi.FastAPI()\n"
FACTORY = "from flask import Flask\ndef create_app(config=None):\n    app = Flask(__name__)\n"
GUNICORN, UVICORN = "gunicorn --bind $HOST:$PORT --threads 8", "uvicorn --host $HOST --port $PORT"
DJANGO = {
    "manage.py": "import django\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site1.settings.dev')",
    "site1/wsgi.py": 'environ.setdefault(\n "DJANGO_SETTINGS_MODULE", "site1.settings.live")\nget_wsgi_application()',
    "site1/settings/base.py": "INSTALLED_APPS = ['django.contrib.staticfiles']\nENGINE = 'django.db.backends.sqlite3'",
}
GO_MAIN = "// A program.\npackage main\n"
CRATE = '[package]\nname = "web"\n'


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return plan_for(tmp_path)

    return plan_of


@pytest.mark.parametrize(
    ("files", "start"),
    [
        ({"app.py": FLASK, "index.html": ""}, f"{GUNICORN} app:app"),
        ({"hello.py": FASTAPI, "tests/main.py": FLASK, "test_app.py": FLASK}, f"{UVICORN} hello:api"),
        ({"main.py": FASTAPI, "admin.py": FASTAPI}, f"{UVICORN} main:api"),
        ({"app/main.py": FASTAPI, "app/__init__.py": ""}, f"{UVICORN} app.main:api"),
        ({"app/main.py": FASTAPI + "from .db import a"}, f"{UVICORN} app.main:api"),
        ({"app/main.py": FASTAPI + "from app.db import a"}, f"{UVICORN} app.main:api"),
        ({"my api/main.py": FASTAPI + "import db"}, f"{UVICORN} --app-dir='my api' main:api"),
        ({"src/a/main.py": FASTAPI, "src/a/__init__.py": ""}, f"{UVICORN} --app-dir=src a.main:api"),
        ({"flaskr/__init__.py": FACTORY}, f"{GUNICORN} 'flaskr:create_app()'"),
        ({"a/__init__.py": FACTORY, "run.py": "app = create_app('live')"}, f"{GUNICORN} run:app"),
        ({"wsgi.py": "application = falcon.App()"}, f"{GUNICORN} wsgi:application"),
        ({"app.py": "from dash import Dash\napp = Dash()\nserver = app.server"}, f"{GUNICORN} app:server"),
        ({"Home.py": "import streamlit", "pages/app.py": "import streamlit"}, "streamlit run Home.py --server."),
        (
            {"a b.py": "import gradio\ndemo.launch()"},
            "GRADIO_SERVER_NAME=$HOST GRADIO_SERVER_PORT=$PORT python 'a b.py'",
        ),
        ({"main.py": "from aiohttp import web\nweb.run_app(app)"}, "python3 main.py"),
    ],
)
def test_how_a_python_app_is_started(plan_of, files, start):
    assert plan_of({"requirements.txt": "", **files}).start.startswith(start)


@pytest.mark.parametrize(
    ("files", "command", "tools"),
    [
        ({"requirements.txt": "", "pyproject.toml": "not TOML"}, "pip install -r requirements.txt", []),
        ({"pyproject.toml": "[project]"}, "uv sync", ["uv"]),
        ({"pyproject.toml": "[project]", "poetry.lock": ""}, "poetry install", ["poetry"]),
        ({"pyproject.toml": "[tool.poetry]\na = 1"}, "poetry install", ["poetry"]),
        ({"pyproject.toml": "[tool.ruff]", "Pipfile": "", "Pipfile.lock": ""}, "pipenv sync", []),
        ({"Pipfile": ""}, "pipenv install", []),
    ],
)
def test_how_dependencies_are_installed_for_servers_and_sites(plan_of, files, command, tools):
    server = plan_of({"Procfile": "web: a", **files})
    site = plan_of({"shiponce.toml": 'build = "pelican"\noutput = "output"'})
    assert server.install == site.install and "-m venv .venv" in site.install[0].text
    assert command in site.install[1].text
    assert [each.name for each in site.toolchains] == ["python", *tools]


def test_only_packages_that_the_app_does_not_list_are_added(plan_of):
    assert plan_of({"app.py": FLASK}).install[-1].text.endswith("pip install flask gunicorn")
    assert plan_of({"requirements.txt": "Flask==3\r\n".encode("utf-16")}).install[-1].text.endswith("install gunicorn")
    plan = plan_of({"requirements.txt": "-r more/live.txt", "more/live.txt": "flask\ngunicorn==21", "uv.lock": ""})
    assert plan.install[-1].text.endswith("-r requirements.txt")
    assert plan.install[-1].inputs == ("requirements.txt", "more/live.txt")
    assert "uv.lock is not used. The dependencies come from requirements.txt." in plan.notes


@pytest.mark.parametrize(
    "line",
    [
        *("-e .", "./lib", "vendor/a", "a.whl", "a @ file:///app/a", "-r missing.txt"),
        *("a-1.0.zip", "a.tar.bz2", "/app/a", "--no-index --find-links=wheels", "--no-index -f wheels"),
    ],
)
def test_a_requirement_from_the_source_itself_is_installed_every_time(plan_of, line):
    assert not any(each.inputs for each in plan_of({"requirements.txt": f"a\n{line}\n", "app.py": FLASK}).install)


def test_each_source_of_the_python_version_outranks_those_before_it(plan_of):
    for name, content, version in [
        ("Pipfile", '[requires]\npython_version = "3.9"', "3.9"),
        ("pyproject.toml", '[project]\nrequires-python = ">=3.10"', ">=3.10"),
        ("runtime.txt", "python-3.11.4\r\n", "3.11.4"),
        (".python-version", "\ufeff# Pinned.\r\ncpython@3.12\r\n3.11\r\n", "3.12"),
    ]:
        assert plan_of({"app.py": FLASK, name: content}).toolchains[0] == Toolchain("python", version, name)


def test_django_6_gets_a_python_that_it_runs_on(plan_of):
    assert plan_of({**DJANGO, "requirements.txt": "Django==5.2.7"}).toolchains == (Toolchain("python"),)
    assert plan_of({"requirements.txt": "asgiref\nDjango==6.0.1"}).toolchains == (Toolchain("python", ">=3.12"),)


def test_a_front_end_stays_a_site_unless_the_back_end_serves_it(plan_of):
    files = {"package.json": '{"scripts": {"build": "vite build"}}', "requirements.txt": "", "api/index.py": FLASK}
    assert isinstance(plan_of(files), StaticSitePlan)
    mentions = FLASK + "# Not render_template(), as this is no static site.\napp.static_folder = None\ntemplate = 1"
    assert isinstance(plan_of({"api/index.py": mentions}), StaticSitePlan)
    assert plan_of({"api/index.py": FLASK + "app.static_folder = '../dist'"}).start.endswith("index:app")


def test_django_uses_the_production_settings_and_migrates_only_sqlite(plan_of):
    plan = plan_of(DJANGO)
    assert plan.start.endswith("site1.wsgi:application") and "site1.settings.live" in plan.build[0].text
    assert [each.text.split()[2] for each in plan.build[1:]] == ["collectstatic", "migrate"]
    assert '["*"]' not in plan.build[0].text
    plan = plan_of({"site1/settings/live.py": "DATABASES = env.db('DATABASE_URL')"})
    assert "migrate" not in plan.build[-1].text and any("Migrations are not run" in note for note in plan.notes)


def test_django_with_a_procfile_gets_its_static_files_or_a_note(plan_of):
    plan = plan_of({**DJANGO, "Procfile": "web: gunicorn site1.wsgi", "requirements.txt": "django"})
    assert not plan.build and "static files are not collected" in plan.notes[0]
    plan = plan_of({"requirements.txt": "django\nwhitenoise[brotli]"})
    assert "collectstatic" in plan.build[0].text and not any("static files" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("files", "build", "start"),
    [
        ({"main.go": GO_MAIN + "http.ListenAndServe()", "index.html": ""}, "go build -o bin/shop .", "bin/shop"),
        ({"cmd/a b/main.go": GO_MAIN, "lib.go": "package shop"}, "go build -o 'bin/a b' './cmd/a b'", "'bin/a b'"),
        ({"cmd/seed/a.go": GO_MAIN, "cmd/web/a.go": GO_MAIN}, "go build -o bin/web ./cmd/web", "bin/web"),
        (
            {"x/a.go": GO_MAIN, "gen.go": "//go:build ignore\n" + GO_MAIN, "y/go.mod": "", "y/a.go": GO_MAIN},
            "go build -o bin/x ./x",
            "bin/x",
        ),
    ],
)
def test_a_go_module(plan_of, files, build, start):
    plan = plan_of({"go.mod": "module example.com/shop/v2\r\n\r\ngo 1.22.1\r\n", **files})
    assert (plan.build[-1].text, plan.start) == (build, start)
    assert plan.toolchains == (Toolchain("go", ">=1.22.1", "go.mod"),)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"Cargo.toml": CRATE, "src/main.rs": ""}, "web"),
        ({"Cargo.toml": CRATE + '[[bin]]\nname = "other"\npath = "src/main.rs"', "src/main.rs": ""}, "other"),
        ({"Cargo.toml": CRATE + 'default-run = "b"', "src/main.rs": "", "src/bin/b/main.rs": ""}, "b"),
        ({"Cargo.toml": '[workspace]\nmembers = ["c/*"]', "c/a/Cargo.toml": CRATE, "c/a/src/main.rs": ""}, "web"),
    ],
)
def test_a_rust_crate(plan_of, files, name):
    assert plan_of(files).start == f"target/release/{name}"


@pytest.mark.parametrize(
    "files",
    [
        {"one.py": FLASK, "two.py": FLASK},
        {"go.mod": "module a", "cmd/one/a.go": GO_MAIN, "cmd/two/a.go": GO_MAIN},
        {"Cargo.toml": CRATE, "src/bin/one.rs": "", "src/bin/two.rs": ""},
    ],
)
def test_of_several_programs_the_lines_that_choose_one_are_given(plan_of, files):
    with pytest.raises(BuildFailed, match="several") as refusal:
        plan_of(files)
    lines = dict(re.findall(r'(build|start) = ("[^"]*")', str(refusal.value)))
    plan = plan_of({"shiponce.toml": "\n".join(f"{key} = {value}" for key, value in lines.items())})
    assert "two" in plan.start and plan.toolchains


@pytest.mark.parametrize("side", [{"go.mod": "module a", "a.go": GO_MAIN}, {"Cargo.toml": CRATE, "src/main.rs": ""}])
@pytest.mark.parametrize(
    ("app", "origin"),
    [
        ({"index.html": ""}, "index.html"),
        ({"package.json": '{"scripts": {"build": "vite build"}}'}, "package.json"),
        ({"package.json": '{"scripts": {"start": "node a.js"}}'}, "package.json"),
    ],
)
def test_a_program_beside_a_site_or_node_app_is_neither_built_nor_run(plan_of, side, app, origin):
    plan = plan_of({**side, **app})
    assert plan.origin == origin and {each.name for each in plan.toolchains} <= {"node"}
    assert not any(each.text.startswith(("go ", "cargo ")) for each in plan.commands)


def test_mkdocs(plan_of):
    plan = plan_of({"mkdocs.yml": "theme:\n  name: material\n", "docs/requirements.txt": "a"})
    assert [each.text.partition("pip install ")[2] for each in plan.install] == [
        "",
        "'mkdocs<2' mkdocs-material",
        "-r docs/requirements.txt",
    ]
    assert (plan.output, plan.many_pages) == ("site", True)


def test_a_config_toml_is_hugos_only_if_it_has_hugos_key(plan_of):
    with pytest.raises(BuildFailed):
        plan_of({"config.toml": 'base_url = "/"', "content/a.md": ""})
    plan = plan_of({"config.toml": 'baseURL = "/"', "netlify.toml": '  HUGO_VERSION = "0.135.0"'})
    assert plan.toolchains == (Toolchain("hugo", "0.135.0", "netlify.toml"),) and plan.many_pages
