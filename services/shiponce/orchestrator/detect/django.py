"""The rules for Django.

Django serves static files only from its development server. So the build writes a settings module that extends the
app's own: it collects the static files, and has WhiteNoise serve them.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, replace

from shiponce.orchestrator.detect import python_install
from shiponce.orchestrator.detect.plans import BuildCommand, ProcessPlan
from shiponce.orchestrator.detect.python_servers import ASGI, WSGI
from shiponce.orchestrator.detect.source import Source

_SETTINGS = "shiponce_settings"  # The name of the module that the build writes.
_MIGRATE = f"python manage.py migrate --noinput --settings {_SETTINGS}"
_NOT_MIGRATED = 'Migrations are not run. To run them at each publish, put release = "…" in shiponce.toml.'
_NAMES_SETTINGS = re.compile(r"""DJANGO_SETTINGS_MODULE["'][\]\s,=]{1,40}["'](\w[\w.]*)["']""")
# Settings that match this name a database server, or may take one from the environment.
_OTHER_DATABASE = re.compile(r"postg|mysql|oracle|mssql|database_url|env\.db|ENGINE\W{1,9}(os\.|env|config)", re.I)

# These are lines of the module that the build writes. The defaults come first, in case the app does not set them.
_DEFAULTS = "from django.conf.global_settings import ALLOWED_HOSTS, DEBUG, MIDDLEWARE, STATIC_ROOT"
_SERVE_STATIC_FILES = (
    'STATIC_ROOT = STATIC_ROOT or "shiponce_static"',
    'if "WhiteNoise" not in str(MIDDLEWARE): MIDDLEWARE = ["whitenoise.middleware.WhiteNoiseMiddleware", *MIDDLEWARE]',
)
# A new project lists no hosts, and Django then accepts only localhost. The gateway sends an app only its own requests.
_ACCEPT_ANY_HOST = 'if DEBUG and not ALLOWED_HOSTS: ALLOWED_HOSTS = ["*"]'


@dataclass(frozen=True)
class _Project:
    """What a Django project's files say, as far as can be told without running them."""

    manage: str  # The path of manage.py.
    settings_module: str
    settings: str  # The text of its settings, which may be a package of several files.
    application: str  # Such as "mysite.wsgi:application".
    is_asgi: bool


def server(source: Source, files: dict[str, str]) -> ProcessPlan | None:
    """`files` has the text of the source's Python files, by their paths."""
    if not (project := _find_project(files)):
        return None
    has_static_files = "django.contrib.staticfiles" in project.settings
    is_debug = bool(re.search(r"^DEBUG *= *True", project.settings, re.M))
    only_sqlite = "sqlite3" in project.settings and not _OTHER_DATABASE.search(_without_comments(project.settings))
    protocol = ASGI if project.is_asgi else WSGI

    build = [_write_settings_command(project, has_static_files, is_debug)]
    if has_static_files:
        build.append(f"python manage.py collectstatic --noinput --settings {_SETTINGS}")
    if only_sqlite:
        build.append(_MIGRATE)

    notes = [] if only_sqlite else [_NOT_MIGRATED]
    if is_debug:
        notes.append("The settings have DEBUG = True, which shows visitors your code and settings on an error page.")
    folder = posixpath.dirname(project.manage)
    enter = f"cd {shlex.quote(f'./{folder}')} && " if folder else ""
    packages = ("django", *protocol.packages, *(["whitenoise"] if has_static_files else []))
    return ProcessPlan(
        detected="a Django app",
        origin=project.manage,
        install=python_install.add_packages(source, *packages),
        build=tuple(BuildCommand(enter + text) for text in build),
        start=f"{enter}DJANGO_SETTINGS_MODULE={_SETTINGS} {protocol.command} {project.application}",
        notes=(*python_install.note_if_unlisted(source), *notes),
    )


def with_lasting_database(source: Source, plan: ProcessPlan) -> ProcessPlan:
    """Adapts a Django app's plan to its `release` and `data`. Any other app's plan is returned as it is.

    A build does not see the data folder, so its migrations would never reach a database that is kept there.
    """
    notes = tuple(note for note in plan.notes if not (plan.release and note == _NOT_MIGRATED))
    notes += _notes_on_data_path(source, plan.data) if plan.data else ()
    migrate = next((command for command in plan.build if command.text.endswith(_MIGRATE)), None)
    if not (plan.data and migrate):
        return replace(plan, notes=notes)
    if plan.release and not re.search(r"\bmigrate\b", plan.release):
        notes += (
            "Django's migrations are not run unless your release step runs them. If it does not, put this before it: "
            f"({migrate.text}) &&",
        )
    build = tuple(command for command in plan.build if command != migrate)
    return replace(plan, build=build, release=plan.release or migrate.text, notes=notes)


def _notes_on_data_path(source: Source, data: str) -> tuple[str, ...]:
    """Returns a warning if a Django app's SQLite file seems to be outside its data folder."""
    manage = next((path for path in source.files if posixpath.basename(path) == "manage.py"), "")
    files = [path for path in source.files if manage and "settings" in path and path.endswith(".py")]
    settings = _without_comments("".join(map(source.peek, files)))
    if "backends.sqlite3" not in settings:
        return ()
    lost = f"A SQLite file outside {data} is lost at the next publish."
    if (base := posixpath.dirname(manage)) and not data.startswith(f"{base}/"):
        return (
            f"data is relative to the source's root, but Django's BASE_DIR is usually {base}. {lost} If the database "
            f'is in BASE_DIR / "{data}", write data = "{base}/{data}".',
        )
    if not re.search(rf"""["'/]{re.escape(posixpath.basename(data))}["'/]""", settings):
        return (f"Django's settings do not mention {data}. {lost} Set the database's NAME to a path inside it.",)
    return ()


def _write_settings_command(project: _Project, has_static_files: bool, is_debug: bool) -> str:
    # This line is in double quotes, so that the shell reads the app's variable DJANGO_SETTINGS_MODULE, if it has one.
    import_app_settings = f'"from ${{DJANGO_SETTINGS_MODULE:-{project.settings_module}}} import *"'
    additions = [*(_SERVE_STATIC_FILES if has_static_files else ()), *([_ACCEPT_ANY_HOST] if is_debug else [])]
    return f"printf '%s\\n' {shlex.quote(_DEFAULTS)} {import_app_settings} {shlex.join(additions)} > {_SETTINGS}.py"


def _find_project(files: dict[str, str]) -> _Project | None:
    manage = next((path for path in files if posixpath.basename(path) == "manage.py" and "django" in files[path]), "")
    if not manage:
        return None
    prefix = manage.removesuffix("manage.py")
    modules = {
        path.removeprefix(prefix).removesuffix(".py").replace("/", "."): text
        for path, text in files.items()
        if path.startswith(prefix) and re.fullmatch(r"\w[\w/]*\.py", path.removeprefix(prefix))
    }
    wsgi = next((name for name, text in modules.items() if "get_wsgi_application" in text), "")
    asgi = next((name for name, text in modules.items() if "get_asgi_application" in text), "")
    # wsgi.py comes first, since a project with several settings modules names the one for production there.
    named = _NAMES_SETTINGS.search(modules.get(wsgi or asgi, "")) or _NAMES_SETTINGS.search(files[manage])
    if not (wsgi or asgi) or not named:
        return None
    # mysite.settings.production usually imports mysite.settings.base, so the whole package is read.
    package = named[1].partition("settings")[0] + "settings"
    settings = "\n".join(text for name, text in modules.items() if name == named[1] or name.startswith(package))
    is_asgi = not wsgi or bool(asgi and re.search(r"^ASGI_APPLICATION *=", settings, re.M))
    return _Project(manage, named[1], settings, f"{asgi if is_asgi else wsgi}:application", is_asgi)


def _without_comments(text: str) -> str:
    return re.sub(r"#.*", "", text)
