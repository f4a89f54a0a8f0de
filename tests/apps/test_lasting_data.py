"""Django and Express, each on SQLite: rows written under constant load outlast ten migrations and a rollback."""

import os
import shutil
import sqlite3
import tarfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import pytest

from tests.apps import harness, language_apps, node_apps
from tests.support.sources import write
from tests.support.waiting import until

REPUBLISHES = 10

# Each app stores the key of a POST to /rows/<key>, and answers with its version. A GET of /rows lists the keys.
DJANGO_FILES = {
    "requirements.txt": "django==5.2.7\ngunicorn\n",
    "shiponce.toml": 'data = "data"\n',
    "mysite/urls.py": """
from django.http import HttpResponse, JsonResponse
from django.urls import path
from rows.models import VERSION, Row

def add(request, key):
    Row.objects.create(key=key, **{f"added{VERSION}": VERSION})
    return HttpResponse(VERSION)

def keys(request):
    return JsonResponse([row.key for row in Row.objects.all()], safe=False)

urlpatterns = [path("rows/<key>", add), path("rows", keys)]
""",
    "rows/__init__.py": "",
    "rows/migrations/__init__.py": "",
}
# The admin site is left out, because it would slow each of the eleven publishes.
DJANGO_SETTINGS = """
INSTALLED_APPS, MIDDLEWARE = ["rows"], []
DATABASES["default"]["NAME"] = BASE_DIR / "data/db.sqlite3"
DATABASES["default"]["OPTIONS"] = {"timeout": 60, "transaction_mode": "IMMEDIATE"}
"""


def django_version(folder, version):
    if version == 0:
        settings = (folder / "mysite/settings.py").read_text().replace(
            "django.contrib.staticfiles", ""
        ) + DJANGO_SETTINGS
        write(folder, {**DJANGO_FILES, "mysite/settings.py": settings})
    fields = "".join(f"    added{each} = models.IntegerField(null=True)\n" for each in range(version + 1))
    table = '("id", models.BigAutoField(primary_key=True)), ("key", models.TextField())'
    create = "" if version else f'migrations.CreateModel("Row", [{table}]), '
    model = f"VERSION = {version}\nclass Row(models.Model):\n    key = models.TextField()\n{fields}"
    migration = f"""from django.db import migrations, models
class Migration(migrations.Migration):
    dependencies = {[("rows", f"step{version - 1}")] if version else []}
    operations = [{create}migrations.AddField("Row", "added{version}", models.IntegerField(null=True))]
"""
    write(folder, {"rows/models.py": f"from django.db import models\n{model}"})
    write(folder, {f"rows/migrations/step{version}.py": migration})


EXPRESS_FILES = {
    ".nvmrc": "24\n",
    "shiponce.toml": 'data = "data"\nrelease = "node migrate.js"\n',
    "db.js": """
const db = new (require('node:sqlite').DatabaseSync)(`${__dirname}/data/db.sqlite3`)
db.exec('PRAGMA busy_timeout = 60000; PRAGMA journal_mode = WAL')
module.exports = db
""",
    # It is not safe to repeat: a second run fails, because the column exists.
    "migrate.js": """
require('./db').exec(`CREATE TABLE IF NOT EXISTS rows_row (key TEXT);
  ALTER TABLE rows_row ADD COLUMN added${require('./version.json')} INTEGER`)
""",
    "routes/index.js": """
const db = require('../db'), version = require('../version.json')
module.exports = require('express').Router()
  .post('/rows/:key', (request, response) => {
    db.prepare(`INSERT INTO rows_row (key, added${version}) VALUES (?, ?)`).run(request.params.key, version)
    response.send(String(version))
  })
  .get('/rows', (request, response) => response.json(db.prepare('SELECT key FROM rows_row').all().map(row => row.key)))
""",
}


def express_version(folder, version):
    write(folder, {**EXPRESS_FILES, "version.json": str(version)})


@contextmanager
def constant_writes(stack, writers=3):
    """Yields the version that stored each key, in the order of the answers, and a list of the requests that failed."""
    written, failed, done = {}, [], threading.Event()

    def keep_writing():
        headers = {"host": "app.localhost"}
        with httpx2.Client(
            base_url=f"http://{stack.gateway_address}", headers=headers, trust_env=False, timeout=120
        ) as web:
            while not done.wait(0.02):
                response = web.post(f"/rows/{(key := uuid.uuid4().hex)}")
                if response.status_code == 200:
                    written[key] = int(response.text)
                else:
                    failed.append((response.status_code, response.text[:200]))

    with ThreadPoolExecutor(writers) as threads:
        running = [threads.submit(keep_writing) for _ in range(writers)]
        try:
            yield written, failed
        finally:
            done.set()
        for each in running:
            each.result()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "write_version"), [("django", django_version), ("express", express_version)])
def test_rows_outlast_republishes_with_migrations_and_a_rollback(name, write_version, stack, tmp_path):
    def is_written_by(version):
        count = len(written)
        until(lambda: list(written.values())[count:].count(version) >= 10)

    app = next(app for app in [*language_apps.APPS, *node_apps.APPS] if app.name == name)
    generated = harness.generate(app, Path(os.environ.get("TEST_APPS_DIR", tmp_path)), tmp_path)
    write_version(folder := shutil.copytree(generated, tmp_path / "app"), 0)
    harness.publish(stack, folder)
    with constant_writes(stack) as (written, failed):
        is_written_by(0)
        for version in range(1, REPUBLISHES + 1):
            write_version(folder, version)
            assert "The release step has succeeded" in harness.publish(stack, folder)
            is_written_by(version)
        assert stack.cli("rollback", "app").returncode == 0
        is_written_by(REPUBLISHES - 1)
        before_export = set(written.copy())
        assert stack.cli("data", "export", "app", tmp_path / "backup.tar.gz").returncode == 0
        is_written_by(REPUBLISHES - 1)

    kept = stack.get("app", "/rows").json()
    print(f"{name}: {len(written)} rows written, {len(written.keys() - kept)} lost, {len(failed)} requests failed")
    assert sorted(kept) == sorted(written) and not failed

    with tarfile.open(tmp_path / "backup.tar.gz") as backup:
        backup.extractall(tmp_path / "backup", filter="data")
    with closing(sqlite3.connect(tmp_path / "backup/data/db.sqlite3")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        # The rollback has not undone the last migration.
        assert before_export <= {key for key, _ in database.execute(f"SELECT key, added{REPUBLISHES} FROM rows_row")}
