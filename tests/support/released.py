"""The released version of shiponce, which today's code must stay compatible with.

Its source comes from git. A checkout without that commit, such as a shallow clone, uses the copy in `releases/`.

    python -m tests.support.released unpack FOLDER    writes the release's source into a folder
    python -m tests.support.released store            makes the stored copy from git
"""

import io
import lzma
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

from tests.support.paths import REPOSITORY

COMMIT = "09030af5eac63fe14b85e8c5a4eb81ed9328cc5a"
STORED_COPY = Path(__file__).with_name("releases") / f"{COMMIT[:7]}.tar.xz"
# What it takes to install the release, and to compare its contract and public API with today's.
PATHS = ("services", "generated", "protos", "buf.yaml", "pyproject.toml", "constraints.txt", "README.md", "LICENSE")


def is_in_git():
    try:
        return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=REPOSITORY, capture_output=True).returncode == 0
    except FileNotFoundError:  # git is not installed.
        return False


def tar_from_git():
    return subprocess.check_output(["git", "archive", "--format=tar", COMMIT, "--", *PATHS], cwd=REPOSITORY)


def tar_from_stored_copy():
    return lzma.decompress(STORED_COPY.read_bytes())


def unpack(folder):
    """Writes the release's source into a folder, laid out as in the repository."""
    tar = tar_from_git() if is_in_git() else tar_from_stored_copy()
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        archive.extractall(folder)


class Environment:
    """A virtual environment, which may borrow the packages of others."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", vars={"base": folder}))

    def shiponce(self, *arguments):
        """The command line that runs `shiponce` from this environment."""
        return [str(self.python), "-P", "-m", "shiponce.cli", *map(str, arguments)]

    def create(self):
        venv.create(self.folder, symlinks=True, clear=True)

    def borrow(self, *package_folders):
        """Python does not read the .pth files in these folders, so an editable install there stays hidden."""
        (self.packages / "borrowed.pth").write_text("".join(f"{folder}\n" for folder in package_folders))


# The environment that runs the tests. It has today's code as an editable install.
TODAY = Environment(Path(sys.prefix))


class UpgradableEnvironment(Environment):
    """Has the release until `upgrade`, and then today's code at the same path, as after `pip install --upgrade`.

    The path matters because supervisord outlives an upgrade, and restarts apps with the Python that it was given.
    """

    def __init__(self, folder, release):
        super().__init__(folder)
        self.create()
        self.borrow(release.packages, TODAY.packages)

    def upgrade(self):
        self.borrow(REPOSITORY / "services", REPOSITORY / "generated", TODAY.packages)


def install(environment):
    """Creates the environment, and installs the release there with the dependencies that the release pinned.

    Those that today's environment has in the same version are borrowed, so pip downloads only the others.
    """
    environment.create()
    environment.borrow(TODAY.packages)
    source = environment.folder / "source"
    unpack(source)
    pip = [environment.python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-build-isolation", "--constraint", source / "constraints.txt", source], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["unpack", folder]:
            unpack(Path(folder))
        case ["store"]:
            STORED_COPY.write_bytes(lzma.compress(tar_from_git(), preset=9 | lzma.PRESET_EXTREME))
        case _:
            sys.exit(__doc__)
