"""The rules for Python. `python_install` has those for dependencies; `django` and `python_servers` find the app."""

import re
from dataclasses import replace

from shiponce.orchestrator.detect import django, python_install, python_servers, server_code
from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import BuildCommand, ProcessPlan, Setup
from shiponce.orchestrator.detect.shiponce_toml import line
from shiponce.orchestrator.detect.source import Source

# A Python server with one of these calls or options sends pages or files, and is not only an API.
_SERVES_PAGES = re.compile(
    r"\b(StaticFiles|render_template|send_from_directory|send_file|FileResponse|TemplateResponse)\("
    r"|static_folder *= *[^N ]"
)


def _setup(source: Source) -> Setup | None:
    setup = python_install.setup(source)
    start_file = source.find("shiponce.toml", "Procfile")
    if setup and start_file and "django" in source.peek("manage.py"):
        return _with_django_static_files(source, setup, start_file)
    return setup


def _with_django_static_files(source: Source, setup: Setup, start_file: str) -> Setup:
    """For a Django app whose `start_file` has its own start command, so that the rules in `django.py` do not apply."""
    if re.search("collectstatic|runserver", source.peek(start_file)):  # The app sees to its static files itself.
        return setup
    manifest = python_install.find_manifest(source)
    if manifest and "whitenoise" in manifest.packages and start_file.lower() == "procfile":
        # Heroku runs this step for such an app. It may fail in one that works without it, so the build goes on.
        command = "python manage.py collectstatic --noinput || echo 'The static files could not be collected.'"
        return replace(setup, build=(BuildCommand(command),))
    note = (
        f"Django's static files are not collected or served, since {start_file} starts the app. "
        "Remove it to have them be."
    )
    return replace(setup, notes=(*setup.notes, note))


def _server(source: Source) -> ProcessPlan | None:
    files = _files(source)
    if plan := django.server(source, files):
        return plan
    servers = python_servers.best_servers(files)
    if len(servers) != 1:
        return None
    server = servers[0]
    # Beside a front end, an API in a subfolder is not run: visitors would get the API and never the pages. Returning
    # None leaves such a source to the rule for static sites.
    has_front_end = server_code.has_front_end_build(source)
    serves_pages = _SERVES_PAGES.search(re.sub(r"#.*", "", files[server.file]))
    if has_front_end and not serves_pages and "/" in server.file:
        return None
    notes = python_install.note_if_unlisted(source) if server.packages else ()
    if has_front_end:
        notes += (f"What package.json builds reaches visitors only if {server.file} serves it.",)
    return ProcessPlan(
        detected=server.title,
        origin=server.file,
        install=python_install.add_packages(source, *server.packages),
        start=server.start,
        notes=notes,
    )


def _files(source: Source) -> dict[str, str]:
    """Returns the files that may hold the app. There are none unless the root has a .py file or lists dependencies."""
    return python_servers.python_files(source) if python_install.setup(source) else {}


def _advice(source: Source) -> str | None:
    if not python_install.setup(source):
        return None
    servers = python_servers.best_servers(_files(source))[:5]
    if len(servers) < 2:
        return (
            "The source has Python files, but no web app was found in them. Add a shiponce.toml with "
            f"{line('start', 'the command that listens on $PORT')}, and list what that needs in requirements.txt."
        )
    choices = "; or ".join(line("start", server.start) for server in servers)
    packages = sorted({package for server in servers for package in server.packages})
    return (
        f"The source has several apps: {', '.join(server.file for server in servers)}. Choose one in a shiponce.toml "
        f"with {choices}" + (f". Its dependencies must include {', '.join(packages)}." if packages else "")
    )


ECOSYSTEM = Ecosystem(_setup, _server, advice=_advice)
