import os
import shutil

from tests.support.sources import write
from tests.support.stack import cli

VITE = {"package.json": {"scripts": {"start": "vite", "build": "vite build"}}}


def plan(*arguments, cwd=None):
    return cli("plan", *arguments, env=os.environ, cwd=cwd)


def test_it_plans_what_would_be_uploaded_and_writes_it_where_a_build_reads_it(tmp_path):
    write(tmp_path / "wrapper/app", {**VITE, "Dockerfile": "", ".gitignore": "Dockerfile"})
    shown = plan(cwd=tmp_path)
    assert shown.returncode == 0 and shown.stdout.startswith("Detected a Vite site, from package.json\n"), shown

    assert plan(tmp_path, "--write").stdout.startswith(shown.stdout)
    assert (tmp_path / "wrapper/app/shiponce.toml").read_text() == 'build = "npm run build"\n'
    first, *steps = plan(tmp_path).stdout.splitlines()
    assert first.endswith("from shiponce.toml") and steps == shown.stdout.splitlines()[1:-1]
    again = plan(tmp_path, "--write")
    assert again.returncode == 1 and "already exists" in again.stderr


def test_an_archive_and_its_text_are_safe_to_show(tmp_path):
    folder = write(tmp_path / "app", {"Procfile": "web: ./run \x1b[2Jnow"})
    archive = shutil.make_archive(tmp_path / "app", "zip", folder)
    assert "  start:   ./run now\n" in plan(archive).stdout
    assert plan(archive, "--write").returncode == 2


def test_a_refusal_has_the_exit_code_of_a_publish(tmp_path):
    refused = plan(write(tmp_path, {"index.html": "", "notes.db": ""}))
    assert refused.returncode == 3 and "notes.db" in refused.stderr and not refused.stdout
    assert plan(tmp_path / "missing").returncode == 2
