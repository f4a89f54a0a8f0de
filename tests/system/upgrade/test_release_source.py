"""What the other tests take for the release is the released commit, file for file."""

import hashlib
import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support import released
from tests.support.paths import REPOSITORY

# Both git and the stored copy must give this, so the copy is checked even in a checkout that lacks the commit.
RELEASED_FILES_DIGEST = "4e149712f766076bc846acaf7db3fcc4e97502264ba415e477d754273275a9e1"
ORIGINS = [released.tar_from_stored_copy, *([released.tar_from_git] if released.is_in_git() else [])]


def digest_of_files(tar):
    """Covers paths, executable bits and contents. The rest of a tar's headers depends on git's settings."""
    digest = hashlib.sha256()
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        for member in sorted(filter(tarfile.TarInfo.isfile, archive), key=lambda member: member.name):
            digest.update(f"{member.name} {bool(member.mode & 0o100)} {member.size}\n".encode())
            digest.update(archive.extractfile(member).read())
    return digest.hexdigest()


@pytest.mark.parametrize("read_tar", ORIGINS)
def test_it_has_the_released_files(read_tar):
    assert digest_of_files(read_tar()) == RELEASED_FILES_DIGEST


def test_a_checkout_without_history_unpacks_the_stored_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "no-repository"))
    assert not released.is_in_git()
    released.unpack(tmp_path / "source")
    assert {path.name for path in (tmp_path / "source").iterdir()} == set(released.PATHS)


def test_an_installation_runs_the_release_until_it_is_upgraded(in_place, versions):
    def imported_from():
        command = [in_place.python, "-P", "-c", "import shiponce.client; print(shiponce.client.__file__)"]
        return Path(subprocess.check_output(command, text=True))

    assert imported_from().is_relative_to(versions["released"].packages)
    in_place.upgrade()
    assert imported_from().is_relative_to(REPOSITORY / "services")
