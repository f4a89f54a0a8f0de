"""The rules for Node.js: whether a package is a server or a site, and which workspace is the app."""

import posixpath
import re
import shlex
from dataclasses import replace

from shiponce.orchestrator.detect import node_scripts, node_tools, server_code
from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.node_frameworks import Framework, documentation_script, framework_of
from shiponce.orchestrator.detect.package_json import Package, root_package, workspaces
from shiponce.orchestrator.detect.plans import BuildCommand, ProcessPlan, Setup, StaticSitePlan
from shiponce.orchestrator.detect.shiponce_toml import line
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

_SERVER_LIBRARIES = ("express", "fastify", "koa", "hono", "@hapi/hapi", "restify", "polka", "elysia", "@nestjs/core")
_ENTRY_FILES = [f"{folder}{stem}" for stem in ("server", "app", "index", "main") for folder in ("", "src/")]


class _Project:
    """A source's root package, with its workspaces."""

    def __init__(self, source: Source, root: Package) -> None:
        self.source, self.root = source, root
        self.members = workspaces(source, root)  # The workspaces, without the root.
        self.manager = node_tools.manager_of(source, root)

    def app(self) -> Package:
        """Returns the package to publish: the root if it is an app itself, or else the only workspace that is one."""
        if self.start(self.root) or not self.members:
            return self.root
        apps = self.member_apps()
        return apps[0] if len(apps) == 1 and not framework_of(self.source, self.root) else self.root

    def member_apps(self) -> list[Package]:
        """Returns the workspaces that have a server or a framework, and on which no other workspace depends."""
        libraries = {name for member in self.members for name in member.dependencies}
        candidates = [member for member in self.members if member.text("name") not in libraries]
        return [each for each in candidates if self.start(each) or framework_of(self.source, each)]

    def start(self, package: Package) -> str:
        """Returns the command that runs a package's production server, or an empty string if it has none."""
        framework = framework_of(self.source, package)
        # npm comes with Node.js, and can run a script even if pnpm or Yarn installed the packages.
        runner = "bun run" if self.manager.name == "bun" else "npm"
        if "start" in package.scripts and not self.reason_to_skip_start(package):
            return package.command(f"{runner} start")
        if framework and framework.start:
            # Only the root's node_modules/.bin is on PATH, and a workspace may have its own.
            path = 'PATH="$PWD/node_modules/.bin:$PATH" ' if package.folder else ""
            return package.command(path + framework.start)
        if not framework and (entry := self._entry_file(package)):
            return package.command(f"{'bun' if self.manager.name == 'bun' else 'node'} {shlex.quote(entry)}")
        return ""

    def reason_to_skip_start(self, package: Package) -> str:
        """Returns why a package's start script must not be run, or an empty string if there is no such reason."""
        if node_scripts.starts_development_server(self.source, package, self.members):
            return "it starts a development server"
        framework = framework_of(self.source, package)
        if framework and any(
            words[0] == framework.unusable_server for words in node_scripts.commands(package, "start")
        ):
            return "the app is configured as a static site"
        return ""

    def build(self, app: Package, *, only_scripts: bool = False) -> tuple[BuildCommand, ...]:
        """Returns the commands that build an app, after the workspaces that it depends on.

        If the app has no build script, its framework's usual command comes last, unless `only_scripts` is set.
        """
        framework = framework_of(self.source, app) or Framework("")
        if "build" in self.root.scripts:
            commands = [(self.root, self.manager.run("build"))]
        else:
            packages = self._after_its_libraries(app, set())
            commands = [(each, self.manager.run("build")) for each in packages if "build" in each.scripts]
            if "build" not in app.scripts and framework.build and not only_scripts:
                commands.append((app, f"npx --no-install {framework.build}" if app.folder else framework.build))
        prefix = f"{framework.build_variables} ".lstrip()
        return tuple(BuildCommand(package.command(prefix + text)) for package, text in commands)

    def notes(self, app: Package) -> tuple[str, ...]:
        notes = [
            f"The start script in {package.file} is not run, because {reason}."
            for package in ([self.root, app] if app.folder else [app])
            if (reason := self.reason_to_skip_start(package))
        ]
        framework = framework_of(self.source, app)
        return (*notes, framework.note) if framework and framework.note else tuple(notes)

    def _after_its_libraries(self, package: Package, seen: set[str]) -> list[Package]:
        """Returns the workspaces that a package depends on, in the order in which to build them, and then itself."""
        seen.add(package.folder)
        ordered = []
        for member in self.members:
            if member.folder not in seen and member.text("name") in package.dependencies:
                ordered += self._after_its_libraries(member, seen)
        return [*ordered, package]

    def _entry_file(self, package: Package) -> str:
        """Returns the file that starts the package's server, or an empty string.

        `main` alone does not show that there is a server, because `npm init` writes it for every kind of package.
        """
        is_bun = self.manager.name == "bun"
        suffixes = (".js", ".mjs", ".cjs", ".ts") if is_bun else (".js", ".mjs", ".cjs")
        main = posixpath.normpath("./" + (package.text("main") or package.text("module")))
        named = [main] if main.endswith(suffixes) else [f"{main}.js", f"{main}/index.js"]
        for name in [*named, *(stem + suffix for stem in _ENTRY_FILES for suffix in suffixes)]:
            path = package.path(name)
            if server_code.is_entry(self.source, path) or (
                is_bun and server_code.exports_an_app(self.source.peek(path))
            ):
                return name.removeprefix("./")
        # The file may leave the listening to another one, or may be written by the build.
        if main != "." and not package.table("dependencies").keys().isdisjoint(_SERVER_LIBRARIES):
            is_built = "build" in package.scripts and main.startswith(("dist/", "build/", "lib/", "out/"))
            if is_built or self.source.is_file(package.path(main)):
                return main
        return ""


def notes_for_plain_site(source: Source) -> tuple[str, ...]:
    """Returns the notes on a package.json whose source is served with no build, as on a start script not run."""
    project = _project(source)
    return project.notes(project.root) if project else ()


def _project(source: Source) -> _Project | None:
    root = root_package(source)
    return _Project(source, root) if root else None


def _lone_server(source: Source) -> str:
    """Returns the file that starts the server of a source with no package.json, or an empty string."""
    name = source.find("server.js", "server.mjs", "server.cjs")
    return name if server_code.is_entry(source, name) else ""


def _setup(source: Source) -> Setup | None:
    if not (project := _project(source)):
        commands = source.peek(source.find("shiponce.toml", "Procfile"))
        if _lone_server(source) or re.search(r"""[\s"':](node|npx) """, commands):
            return Setup(toolchains=(node_tools.node(source, [Package("", {})]),))
        return None
    setup = node_tools.setup(source, project.root, project.members)
    return replace(setup, build=project.build(project.app(), only_scripts=True))


def _server(source: Source) -> ProcessPlan | None:
    if not (project := _project(source)):
        name = _lone_server(source)
        return ProcessPlan(detected="a Node.js server", origin=name, start=f"node {name}") if name else None
    app = project.app()
    if not (start := project.start(app)):
        return None
    framework = framework_of(source, app)
    name = framework.name if framework and framework.start else "Node.js"
    # `_setup` already runs the build scripts. This adds the framework's usual build for an app with no such script, but
    # only if the framework's own server is started. A start script of the app's may not need a build.
    scripted = project.build(app, only_scripts=True)
    starts_framework = framework and framework.start and start.endswith(framework.start)
    build = project.build(app)[len(scripted) :] if starts_framework else ()
    return ProcessPlan(
        detected=f"{_article(name)} server", origin=app.file, build=build, start=start, notes=project.notes(app)
    )


def _site(source: Source) -> StaticSitePlan | None:
    if not (project := _project(source)):
        return None
    app = project.app()
    framework = framework_of(source, app)
    if framework and framework.problem:
        raise BuildFailed(framework.problem)
    if not (build := project.build(app)):
        # A source that has a page of its own is that site, and its manual is only a part of it.
        if source.is_file("index.html") or not (manual := documentation_script(project.root)):
            return None
        script, framework = manual
        build = (BuildCommand(project.manager.run(shlex.quote(script))),)
    return StaticSitePlan(
        detected=f"{_article(framework.name)} site" if framework else "a static site",
        origin=app.file,
        build=build,
        many_pages=bool(framework and framework.many_pages),
        notes=project.notes(app),
    )


def _advice(source: Source) -> str | None:
    if not (project := _project(source)):
        return None
    if apps := project.member_apps()[:5]:
        choices = []
        for app in apps:
            build = " && ".join(f"({command.text})" for command in project.build(app))
            settings = {"build": build, "start": project.start(app)}
            choices.append(f"For {app.folder}: {' and '.join(line(*each) for each in settings.items() if each[1])}")
        return "\n".join(["The workspaces hold several apps. Choose one, in a shiponce.toml.", *choices])
    if project.reason_to_skip_start(project.root):
        return (
            'The "start" script in package.json starts a development server, which is not safe to publish, and there '
            'is no "build" script. Add one that writes the site.'
        )
    return 'package.json has no "start" or "build" script. Add one, or a shiponce.toml that says what to serve.'


def _article(name: str) -> str:
    return f"{'an' if name[0] in 'AEIOU' else 'a'} {name}"


ECOSYSTEM = Ecosystem(_setup, _server, _site, _advice)
