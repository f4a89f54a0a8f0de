"""What an export writes, and what an import accepts."""

import gzip
import io
import os
import shutil
import subprocess
import tarfile

import pytest

from shiponce.orchestrator.local.data import archive, link
from shiponce.orchestrator.local.data.folder import DataFolder
from shiponce.sources.archives import BadArchive
from tests.support.sources import write


def tree(folder):
    def facts(path):
        if path.is_symlink():
            return str(path.readlink())
        status = path.stat()
        return (status.st_mode, int(status.st_mtime), path.read_bytes()) if path.is_file() else status.st_mode

    return {str(path.relative_to(folder)): facts(path) for path in folder.rglob("*")}


def tar_of(*members):
    """Each member is a name, and then its content or, as text, the target of a link."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed


@pytest.fixture
def data(tmp_path):
    names = ["app.db", "Thumbs.db", "._kept", "cafe\u0301", os.fsdecode(b"\xff"), "x" * 200, "data/#!"]
    folder = write(tmp_path / "current", {f"only/{name}": "#!content" for name in names})
    (folder / "only/empty").mkdir(0o700)
    (folder / "only/app.db").chmod(0o600)
    os.utime(folder / "only/app.db", (1e9, 1e9))
    (folder / "only/link").symlink_to("/etc")
    return folder


@pytest.mark.parametrize(
    "repack",
    [
        "cp ../export.tar ../again",
        "tar -czf ../again data",
        "touch .DS_Store; tar -cf ../again .",
        "mkdir backup; mv data backup; tar -cf ../again backup",
    ],
)
def test_an_export_comes_back_exactly_even_if_it_was_packed_again(data, tmp_path, repack):
    with (tmp_path / "export.tar").open("wb") as file:
        archive.write(data, file, lambda: None)
    subprocess.run(f"mkdir user; cd user; tar -xpf ../export.tar; {repack}", shell=True, cwd=tmp_path, check=True)
    with (tmp_path / "again").open("rb") as file:
        folder, _ = archive.read(file, tmp_path / "scratch", max_bytes=0)
    assert tree(folder) == tree(data)


def test_a_zip_is_accepted_and_what_macos_adds_is_left_out(tmp_path):
    added = b"\0\5\x16\7..."
    write(tmp_path / "user", {"data/a": "1", "data/._a": added, "__MACOSX/data/._a": added, "._data": added})
    with open(shutil.make_archive(tmp_path / "backup", "zip", tmp_path / "user"), "rb") as file:  # noqa: PTH123
        folder, notes = archive.read(file, tmp_path / "scratch", max_bytes=0)
    assert list(tree(folder)) == ["a"] and notes == ["Left out the ._ files that macOS added to the archive."]


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([], "it has nothing"),
        ([("app.db", b"")], "it has 'app.db'"),
        ([("data", "..")], "it has 'data'"),
        ([("data/a", b""), ("index.html", b"")], "it has 'data', 'index.html'"),
        ([("data/../../escaped", b"")], "outside its folder"),
        ([("/data/a", b"")], "outside its folder"),
        ([("data/link", "../.."), ("data/link/escaped", b"")], "'link' cannot be unpacked"),
        ([("data/link", "../.."), ("data/link/escaped", "x")], "'link' cannot be unpacked"),
        ([("data/a", b""), ("data/a/b", b"")], "'a' cannot be unpacked"),
        ([("data/" + "d/" * 200, b"")], "folders deep"),
        ([("data/a", bytes(2 << 20))], "limit of 1 MiB"),
        ([(f"data/{number}", b"") for number in range(300)], "limit of 1 MiB"),
    ],
)
def test_a_bad_archive_is_refused_and_writes_nothing_outside(tmp_path, members, said):
    with pytest.raises(BadArchive, match=said):
        archive.read(tar_of(*members), tmp_path / "scratch", max_bytes=1 << 20)
    assert [path.name for path in tmp_path.iterdir()] == ["scratch"]


@pytest.mark.parametrize("suffix", ["tar", "gztar"])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_an_archive_that_was_cut_short_is_refused(tmp_path, suffix, kept):
    write(tmp_path / "user", {f"data/{number}": os.urandom(512) for number in range(200)})
    whole = (tmp_path / shutil.make_archive(tmp_path / "backup", suffix, tmp_path / "user")).read_bytes()
    for length in range(start := int(len(whole) * kept) // 512 * 512, start + 2048, 256):
        with pytest.raises(BadArchive, match="damaged"):
            archive.read(io.BytesIO(whole[:length]), tmp_path / f"scratch-{length}", max_bytes=0)


def test_a_gzip_whose_checksum_is_wrong_is_refused(tmp_path):
    damaged = gzip.compress(tar_of(("data/a", b"a row")).getvalue(), compresslevel=0).replace(b"a row", b"a raw")
    with pytest.raises(BadArchive, match="damaged"):
        archive.read(io.BytesIO(damaged), tmp_path / "scratch", max_bytes=0)


def test_the_link_to_the_data_is_never_made_through_one_of_the_apps(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "app").mkdir()
    (tmp_path / "app/var").symlink_to(tmp_path / "outside")
    assert "replaced var/db" in link.ensure(tmp_path / "app", "var/db", tmp_path / "old")[0]
    assert link.ensure(tmp_path / "app", "var/db", tmp_path / "data") == []
    assert (tmp_path / "app/var/db").readlink() == tmp_path / "data" and not list((tmp_path / "outside").iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give files away.")
def test_files_that_a_container_gave_to_its_own_user_keep_that_owner(tmp_path):
    data, file = DataFolder(tmp_path), write(tmp_path / "current", {"a": ""}) / "a"
    for owner, is_container, expected in [(None, True, 77), ((5, 6), True, 5), (None, True, 0), (None, False, 0)]:
        for path in (data.current, file):
            os.chown(path, 77, 77)
        data.give_to(owner, is_container)
        assert file.stat().st_uid == expected
