"""What detection returns: how to build a source, and how to serve the result. This is data only."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Toolchain:
    """A compiler, runtime or package manager that the app's commands need on PATH, in its build and when it runs."""

    name: str  # Such as "node", "pnpm" or "python".
    # As the app writes it: an npm range or an .nvmrc's text for Node.js and its tools, and PEP 440 for the others.
    # Empty means any version.
    version: str = ""
    origin: str = ""  # The app's file that asks for this version. If it is empty, the version is only our preference.


@dataclass(frozen=True)
class BuildCommand:
    """A shell command, run in the source's root with `.venv/bin` and `node_modules/.bin` first on PATH."""

    text: str
    # Set for a command that can only fail because something is missing from the platform. It names that thing.
    missing_if_fails: str = ""
    # What to do if it fails, where that is known better than "read its output".
    advice: str = ""


@dataclass(frozen=True)
class InstallCommand(BuildCommand):
    """A command that installs dependencies.

    A cache may restore the files and folders in `creates` in place of running it, for as long as its text, the
    toolchains and the files in `inputs` are the same. Paths are relative to the source's root.
    """

    inputs: tuple[str, ...] = ()  # If this is empty, the command must always run.
    creates: tuple[str, ...] = ()
    # The command to run when this one is skipped. It repeats the app's own install scripts, which may read any file.
    if_skipped: str = ""
    # True for a command that only prepares for an install, as by creating .venv. Unlike the others, it still runs when
    # the `build` of shiponce.toml installs the dependencies itself.
    prepares_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The toolchains and commands that an ecosystem's files call for, however the app is served. See `Ecosystem`."""

    toolchains: tuple[Toolchain, ...] = ()
    install: tuple[InstallCommand, ...] = ()
    # These are run only for a server that has no shiponce.toml. A site's plan has all of its own build commands.
    build: tuple[BuildCommand, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _Plan:
    """What every kind of plan has. The `install` commands run first, and then the `build` commands."""

    detected: str  # This completes "Detected …", as in "a Vite site".
    origin: str  # The file from which it was detected.
    toolchains: tuple[Toolchain, ...] = ()
    install: tuple[InstallCommand, ...] = ()
    build: tuple[BuildCommand, ...] = ()
    # Variables for the install and build commands only. The app's own variables override them.
    environment: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # Sentences for the log, such as one that names a file that is not used.
    # Only a server has these two, and each is empty if it does not. `release` is the shell command of its release step.
    release: str = ""
    # The folder that outlives releases. It is relative to the source's root or, in a container, to the image's WORKDIR.
    data: str = ""

    @property
    def commands(self) -> tuple[BuildCommand, ...]:
        return (*self.install, *self.build)


@dataclass(frozen=True, kw_only=True)
class StaticSitePlan(_Plan):
    """The app is a folder of static files, which the commands may have to generate first."""

    output: str = ""  # The folder to serve. If it is empty, `OutputFinder` finds the folder that the build wrote.
    # Whether the generator is known to write a file for each page, so that a missing page is an error.
    many_pages: bool = False


@dataclass(frozen=True, kw_only=True)
class ProcessPlan(_Plan):
    """The app is a server that the shell command `start` runs."""

    start: str
    health_path: str = ""  # This is empty if the app does not set one.
    port: int = 0  # The port that the server listens on, or 0 if the app does not say.


@dataclass(frozen=True, kw_only=True)
class ContainerPlan(_Plan):
    """The app is a server in a container, whose image is built from `dockerfile`."""

    dockerfile: str
    # These mean the same as in `ProcessPlan`.
    health_path: str = ""
    port: int = 0


BuildPlan = StaticSitePlan | ProcessPlan | ContainerPlan
