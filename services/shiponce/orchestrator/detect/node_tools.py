"""Chooses the version of Node.js and the package manager, and says how to install a package's dependencies."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from shiponce.orchestrator.detect import node_scripts
from shiponce.orchestrator.detect.package_json import Package
from shiponce.orchestrator.detect.plans import InstallCommand, Setup, Toolchain
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

# Current build tools refuse to run on older versions, and their generators seldom say so in `engines`.
_NODE_FOR_BUILDS, _OLDEST_NODE_FOR_BUILDS = "^22.23 || ^24.15", 22
# Each lock file, with its package manager. If a source has several, the first here is used.
LOCK_FILES = {
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_SETTINGS_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", ".pnpmfile.cjs", "bunfig.toml")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_NEW_LOCK_FILES = {"npm": "package-lock.json", "pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "bun": "bun.lock"}
# A package that is copied from the source's own files: by its path, or as a workspace that pnpm does not link.
_LOCAL_PACKAGE = re.compile(r"""["' ](file|link|portal):|"injected"|(?i:inject-?workspace-?packages)""")
_LOCAL_VERSION = re.compile(r"\.{0,2}/|[^:]*\.(tgz|tar|tar\.gz)$")  # A path in place of a dependency's version.
_VERSION_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "overrides", "resolutions")


@dataclass(frozen=True)
class Manager:
    """The package manager that a source is meant for."""

    name: str
    version: str = ""
    origin: str = ""  # The file from which the version comes.
    lock_file: str = ""  # This is empty if the source has no lock file of this manager's.

    @property
    def is_classic_yarn(self) -> bool:
        return self.name == "yarn" and bool(re.match(r"\D*[01]\b", self.version))

    def run(self, script: str) -> str:
        return f"{self.name} run {script}"

    def toolchain(self) -> Toolchain:
        return Toolchain(self.name, self.version, self.origin)


def manager_of(source: Source, root: Package) -> Manager:
    """Returns the manager that `packageManager` names, or else that of the lock file, or else npm."""
    locks = [name for name in LOCK_FILES if source.is_file(name)]
    name, _, version = root.text("packageManager").partition("@")
    if name and name not in node_scripts.MANAGERS:
        raise BuildFailed(
            f"package.json has the packageManager {name[:60]!r}. Name npm, pnpm, yarn or bun, as in "
            '"pnpm@10.18.0", or remove that field.'
        )
    if name == "yarn" and version.startswith("1.") and {LOCK_FILES[each] for each in locks} == {"npm"}:
        name = version = ""  # Corepack adds this field unasked, and Yarn would ignore npm's locked versions.
    if not name and locks:
        name = LOCK_FILES[locks[0]]
    elif not name:
        name = "pnpm" if source.is_file("pnpm-workspace.yaml") else "npm"
    lock = next((each for each in locks if LOCK_FILES[each] == name), "")
    if version := version.partition("+")[0]:  # Corepack puts a checksum after the +.
        return Manager(name, version, "package.json", lock)
    if name == "pnpm" and (version := root.table("engines").get("pnpm", "")):  # pnpm itself enforces this.
        return Manager(name, version, "package.json", lock)
    return Manager(name, _version_for_files(source, name), lock, lock)


def setup(source: Source, root: Package, members: Sequence[Package]) -> Setup:
    manager, packages = manager_of(source, root), [root, *members]
    toolchains = [node(source, packages)]
    # A script may call another package manager than the one that installs, so that one is needed too.
    called = {
        words[0] for each in packages for name in ("build", "start") for words in node_scripts.commands(each, name)
    }
    for name in ("pnpm", "yarn", "bun"):
        if name == manager.name:
            toolchains.append(manager.toolchain())
        elif name in called:
            toolchains.append(Manager(name, _version_for_files(source, name)).toolchain())
    return Setup(
        toolchains=tuple(toolchains),
        install=_install(source, manager, packages),
        environment=_environment(source, manager),
        notes=_notes(source, manager, packages),
    )


def node(source: Source, packages: Sequence[Package]) -> Toolchain:
    """Returns Node.js at the version that the app needs. The first of `packages` is the root."""
    for file in (".nvmrc", ".node-version"):
        # PowerShell's `node -v > .nvmrc` writes UTF-16, which is ASCII without its BOM and its zero bytes.
        if words := re.sub("#.*|[\0\ufffd]", "", source.peek(file, 4096)).split():
            return Toolchain("node", words[0], file)
    version = packages[0].table("engines").get("node", "").strip()
    has_build_tools = any(each.dependencies and "build" in each.scripts for each in packages)
    only_a_minimum = re.fullmatch(r">=? ?v?(\d{1,3})[\d.x]*", version)
    if has_build_tools and (not version or (only_a_minimum and int(only_a_minimum[1]) < _OLDEST_NODE_FOR_BUILDS)):
        return Toolchain("node", _NODE_FOR_BUILDS)
    return Toolchain("node", version, "package.json" if version else "")


def _version_for_files(source: Source, manager: str) -> str:
    """Returns the versions that understand the lock file. Others may ignore it, and install newer packages."""
    if manager == "yarn":
        return "4" if "\n__metadata:" in "\n" + source.peek("yarn.lock", 4096) else "1"
    if manager != "pnpm":
        return ""
    if old := re.search(r"lockfileVersion: ['\"]?([56])\.", source.peek("pnpm-lock.yaml", 4096)):
        return "7" if old[1] == "5" else "8"
    settings = set(re.findall(r"(?m)^(\w+):", source.peek("pnpm-workspace.yaml"))) - {"packages", "catalog", "catalogs"}
    if "allowBuilds" in settings:
        return ">=10.26"
    # From version 10, dependencies' install scripts run only if the app lists them, so 9 suits an app with no list.
    return "10" if settings else "9"


def _install(source: Source, manager: Manager, packages: Sequence[Package]) -> tuple[InstallCommand, ...]:
    """Each command installs the locked versions. As npm does, it also adds a dependency that the lock file lacks."""
    prepare: tuple[InstallCommand, ...] = ()
    text = {
        "npm": "npm install --include=dev --no-audit --no-fund",
        "pnpm": "pnpm install --no-frozen-lockfile",
        "yarn": "yarn install --non-interactive",
        "bun": "bun install",
    }[manager.name]
    if manager.name == "yarn" and not manager.is_classic_yarn:
        text = "yarn install --no-immutable"
        # Yarn's default keeps packages in a cache outside the app, where a server could not find them later.
        if not re.search(r"(?m)^nodeLinker: *['\"]?(node-modules|pnpm)", source.peek(".yarnrc.yml")):
            settings = (".yarnrc.yml",)
            command = "yarn config set nodeLinker node-modules"
            prepare = (InstallCommand(command, inputs=settings, creates=settings, prepares_only=True),)
    scripts = [
        f"({package.command(manager.run(name))})"
        for package in reversed(packages)
        for name in _scripts_that_install_runs(source, manager)
        if name in package.scripts
    ]
    folders = (package.path("node_modules") for package in packages)
    install = InstallCommand(
        text,
        inputs=_inputs(source, packages),
        creates=tuple(folders) if manager.lock_file else (*folders, _NEW_LOCK_FILES[manager.name]),
        if_skipped=" && ".join(scripts),
    )
    return (*prepare, install)


def _scripts_that_install_runs(source: Source, manager: Manager) -> tuple[str, ...]:
    settings = "\n".join(map(source.peek, _SETTINGS_FILES))
    if re.search(r"(?im)^[ -]*(install\.)?ignore-?scripts *[=: ] *['\"]?true", settings):
        return ()
    return _INSTALL_SCRIPTS[:-1] if manager.name == "yarn" and not manager.is_classic_yarn else _INSTALL_SCRIPTS


def _inputs(source: Source, packages: Sequence[Package]) -> tuple[str, ...]:
    versions = (version for each in packages for name in _VERSION_TABLES for version in each.table(name).values())
    texts = [*(json.dumps({**each.fields, "scripts": None}) for each in packages), *map(source.peek, _SETTINGS_FILES)]
    if any(map(_LOCAL_PACKAGE.search, texts)) or any(map(_LOCAL_VERSION.match, versions)):
        return ()  # Any file of the source may be a part of such a dependency.
    # Some dependencies generate code from these, or are changed by them, as they are installed.
    others = [path for path in source.files if path.endswith((".patch", ".prisma", ".tgz", "binding.gyp"))]
    # The settings and the install scripts may name files in hidden folders, or programs that change the dependencies.
    named = [word for text in texts for word in re.findall(r"\.yarn/[\w@.+/-]{1,300}", text)]
    paths_in_texts = (word for text in texts for word in re.findall(r"[\w@.+/-]{1,300}", text))
    named += [posixpath.normpath(word) for word in paths_in_texts if word.endswith((".patch", ".diff"))]
    for package in packages:
        commands = (words for name in _INSTALL_SCRIPTS for words in node_scripts.commands(package, name))
        named += [posixpath.normpath(package.path(word)) for words in commands for word in words if len(word) < 256]
    settings = [*_SETTINGS_FILES, *(package.path(".npmrc") for package in packages)]
    paths = [*(package.file for package in packages), *LOCK_FILES, *settings, *others, *named]
    return tuple(filter(source.is_file, dict.fromkeys(paths)))


def _environment(source: Source, manager: Manager) -> dict[str, str]:
    """Returns the variables that make an install include development dependencies, which builds need.

    It would otherwise leave them out if the app sets NODE_ENV=production.
    """
    # A command such as `npm ci --omit=dev` leaves them out on purpose, and these variables would override it.
    if re.search(r"--(omit|only|prod)", source.peek(source.find("shiponce.toml"))):
        return {}
    environment = {"NPM_CONFIG_INCLUDE": "dev"}
    if manager.name == "pnpm":
        environment["NPM_CONFIG_PRODUCTION"] = "false"
    if manager.is_classic_yarn:
        environment["YARN_PRODUCTION"] = "false"
    return environment


def _notes(source: Source, manager: Manager, packages: Sequence[Package]) -> tuple[str, ...]:
    notes = [
        f"{name} is not used, since this app is installed with {manager.name}."
        for name in LOCK_FILES
        if name != manager.lock_file and source.is_file(name)
    ]
    if manager.name == "npm" and packages[0].text("packageManager").startswith("yarn"):
        notes.append(f"packageManager is not used, since there is a {manager.lock_file} and no yarn.lock.")
    if manager.name == "npm" and manager.origin == "package.json":
        notes.append("The version of npm in packageManager is not used. The npm that comes with Node.js is.")
    if manager.lock_file not in ("", "bun.lockb"):
        lock = source.peek(manager.lock_file, 64 << 20)
        local = {package.text("name") for package in packages}
        names = sorted({name for package in packages for name in package.dependencies} - local)[:500]
        if missing := [name for name in names if name not in lock]:
            notes.append(
                f"{manager.lock_file} lacks {', '.join(missing[:5])[:300]}, so the newest allowed version is "
                f"installed. Run `{manager.name} install` to update it."
            )
    return tuple(notes)
