import pytest

from shiponce.orchestrator.detect import describe, plan_for
from shiponce.orchestrator.failures import BuildFailed
from tests.support.sources import write

DJANGO = {
    "manage.py": "import django\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')",
    "shop/wsgi.py": "application = get_wsgi_application()",
    "shop/settings.py": "DATABASES = {'ENGINE': 'django.db.backends.sqlite3', 'NAME': BASE_DIR / 'db.sqlite3'}",
}


@pytest.fixture
def plan(tmp_path):
    return lambda files: plan_for(write(tmp_path, files))


def test_both_keys_are_shown_in_the_order_in_which_they_take_effect(plan):
    found = plan({"shiponce.toml": "start = './run'\nrelease = './migrate'\ndata = '.\\var\\db\\'"})
    assert describe(found)[1:] == ["  data:    var/db", "  release: ./migrate", "  start:   ./run"]


def test_a_file_with_no_start_adds_to_what_is_detected(plan):
    with pytest.raises(BuildFailed, match="Add start"):
        plan({"shiponce.toml": 'data = "db"'})
    found = plan({"Procfile": "web: ./run\nRelease: ./migrate", "shiponce.toml": 'data = "db"\nhealth_path = "/up"'})
    assert (found.start, found.release, found.data, found.health_path) == ("./run", "./migrate", "db", "/up")
    assert found.notes == ()
    found = plan({"shiponce.toml": 'release = "./other"'})
    assert found.release == "./other" and "release line of Procfile is not run" in found.notes[0]
    found = plan({"Dockerfile": "", "shiponce.toml": 'data = "db"'})
    assert (found.dockerfile, found.data, found.release) == ("Dockerfile", "db", "")
    assert "release line of Procfile is not run" in found.notes[1]


@pytest.mark.parametrize("settings", ['data = "db"', 'release = "x"', 'output = "."\ndata = "db"'])
def test_a_static_site_can_have_neither(plan, settings):
    with pytest.raises(BuildFailed, match="only a server can use"):
        plan({"index.html": "", "shiponce.toml": settings})


@pytest.mark.parametrize(
    ("data", "said"),
    [
        *[(path, "outside the app") for path in ("/data", "../data", "a/../../b", "~/data", "C:\\data")],
        *[(path, "the whole app") for path in (".", "./", "./.")],
        ("node_modules/x", "node_modules"),
        ("db:b", "has one of"),
        ("$HOME/data", "has one of"),
        ("x" * 201, "longer than"),
        ("app.db", "app.db is a file"),
        ("app.db/x", "app.db is a file"),
        ("link", "link is a link"),
        ("link/x", "link is a link"),
    ],
)
def test_data_must_be_a_real_folder_inside_the_app(plan, tmp_path, data, said):
    (tmp_path / "link").symlink_to(".")
    with pytest.raises(BuildFailed, match=said):
        plan({"app.db": "", "shiponce.toml": f"start = 'x'\ndata = '{data}'"})


def test_only_a_database_outside_the_data_folder_gets_a_warning(plan):
    files = {"shiponce.toml": 'start = "x"\ndata = "db"', "db/app.db": "", "app.py": "import sqlite3"}
    assert plan(files).notes == ()
    (note,) = plan({"other.db": ""}).notes
    assert note.startswith("other.db") and "in db, the app's data folder" in note


def test_django_with_data_migrates_in_the_release_step_and_not_in_the_build(plan):
    found = plan({**DJANGO, "shiponce.toml": 'data = "data"'})
    assert "manage.py migrate" in found.release and not any("migrate" in each.text for each in found.build)
    assert any("settings do not mention data" in note for note in found.notes)
    assert not any("static files are not collected" in note for note in found.notes)

    found = plan({"shop/settings.py": DJANGO["shop/settings.py"].replace("'db.", "'data/db.")})
    assert not any("lost" in note for note in found.notes)

    found = plan({"shiponce.toml": 'data = "data"\nrelease = "./warm-up"'})
    assert found.release == "./warm-up" and any("migrations are not run unless" in note for note in found.notes)

    found = plan({"shop/settings.py": "DATABASES = env.db('DATABASE_URL')", "shiponce.toml": 'release = "x"'})
    assert found.release == "x" and not any("Migrations are not run" in note for note in found.notes)


@pytest.mark.parametrize("more", ["", "start = 'x'"])
def test_django_in_a_subfolder_is_told_where_its_data_is(plan, more):
    files = {f"backend/{name}": text.replace("'db.s", "'data/db.s") for name, text in DJANGO.items()}
    found = plan({**files, "requirements.txt": "django", "shiponce.toml": f'data = "data"\n{more}'})
    assert any('write data = "backend/data"' in note for note in found.notes)
    assert not any("lost" in note for note in plan({"shiponce.toml": f'data = "backend/data"\n{more}'}).notes)
