import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiponce.client import BadSource, packing
from shiponce.client.packing import list_files, open_archive
from tests.support.programs import unavailable

FILES = [
    *("a", "b.log", "keep.log", "B.LOG", "#x", "!x", "a b", "sp ", ".env", "é.txt", "1.txt"),
    *("d/a", "d/b.log", "d/d/a", "d/e/f/b.log", "e/d", "e/a/a", "dist/keep.log", "dist/e/x"),
]
PATTERNS = [
    *("a", "/a", "a/", "*.log", "keep.log", "d", "d/", "/d/", "d/*", "d/**", "d/**/", "**/d", "d/**/b.log", "d/a", "e"),
    *("*", "*/", "/*", "/*/", "**", "**/", "*/a", "dist", "dist/*", "dist/keep.log", "[ab]*", "[!a]*", "?", "e/*/"),
    *("#x", r"\#x", r"\!x", "a b", "a  ", " a", "d/  ", "sp\\ ", ".*", "é*", "[", "\\", "/", "", "[z-a]", "d//"),
    *("[[:digit:]].txt", "d**", "**/*", "*/**"),
]
gitignores = st.lists(st.tuples(st.sampled_from(["", "", "!"]), st.sampled_from(PATTERNS)).map("".join), max_size=5)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def packed(folder):
    with open_archive(folder) as archive:
        return archive.read()


def git(folder, *arguments):
    if not shutil.which("git"):
        unavailable("git is not installed")
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(["git", *arguments], cwd=folder, env=alone, capture_output=True, check=True).stdout


def what_git_adds(folder):
    return sorted(os.fsdecode(git(folder, "ls-files", "-z", "--others", "--exclude-standard")).split("\0")[:-1])


@settings(max_examples=300)
@given(gitignores, gitignores, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]))
def test_it_leaves_out_what_git_does(top, nested, line_end, bom):
    with tempfile.TemporaryDirectory() as name:
        ignores = {".gitignore": bom + line_end.join(top), "d/.gitignore": bom + line_end.join([*nested, ""])}
        folder = write(Path(name), dict.fromkeys(FILES, "") | ignores)
        git(folder, "init", "--template=")
        assert list_files(folder) == what_git_adds(folder)


def test_a_folder_in_a_repository_takes_the_rules_above_it_unless_it_is_ignored_itself(tmp_path):
    files = ["web/.env", "web/index.html", "web/tmp/x", "web/dist/app.js"]
    write(tmp_path, dict.fromkeys(files, "") | {".gitignore": ".env\n/web/tmp\ndist\n*.js"})
    git(tmp_path, "init", "--template=")
    assert list_files(tmp_path / "web") == what_git_adds(tmp_path / "web") == ["index.html"]
    assert list_files(tmp_path / "web/dist") == ["app.js"]


def test_unlike_in_git_a_stray_tab_does_not_expose_a_file(tmp_path):
    assert list_files(write(tmp_path, {".gitignore": ".env\t\n", ".env": ""})) == [".gitignore"]


def test_the_same_files_give_the_same_bytes(tmp_path, monkeypatch):
    files = {"index.html": "hello", "b/ü.txt": "x", "a/" + "long" * 50: "y"}
    expected = packed(write(tmp_path / "one", files))
    other = write(tmp_path / "other", dict(reversed(files.items())) | {".git/HEAD": "", "b/.git": "gitdir: elsewhere"})
    os.mkfifo(other / "pipe")
    for name in files:
        os.utime(other / name, (1, 1))
        (other / name).chmod(0o600)
        if os.geteuid() == 0:
            os.chown(other / name, 1234, 1234)
    monkeypatch.setattr("time.time", lambda: 42)
    assert packed(other) == expected
    assert packed(write(other, {"index.html": "hellO"})) != expected


def test_an_empty_folder_is_packed_but_not_one_of_ignored_files(tmp_path):
    files = [".cache/data", "logs/a.log", "finder/.DS_Store", "src/main.py"]
    write(tmp_path, dict.fromkeys(files, "") | {".gitignore": "*.log\n/tmp", ".cache/.gitignore": "*"})
    for name in ("uploads/images", "src/empty", "tmp/ignored"):
        (tmp_path / name).mkdir(parents=True)
    with tarfile.open(fileobj=io.BytesIO(packed(tmp_path))) as tar:
        assert [each.name for each in tar if each.isdir()] == ["finder", "src/empty", "uploads/images"]


def test_an_empty_folder_beside_the_apps_own_folder_is_left_out(tmp_path):
    write(tmp_path, {"site/index.html": "", ".DS_Store": ""})
    for name in ("empty", "site/uploads"):
        (tmp_path / name).mkdir()
    assert packing.list_paths(tmp_path) == [".DS_Store", "site/index.html", "site/uploads/"]


def test_empty_folders_alone_are_nothing_to_publish(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(BadSource, match="has no files"):
        open_archive(tmp_path)


def test_links_stay_links_and_programs_stay_executable(tmp_path):
    folder = write(tmp_path / "app", {"run": "#!/bin/sh", "text": "", os.fsdecode(b"caf\xe9"): ""})
    write(tmp_path, {"outside/secret": "secret"})
    (folder / "run").chmod(0o700)
    (folder / "out").symlink_to("../outside")
    (folder / "dangling").symlink_to("nowhere")
    os.link(folder / "text", folder / "twin")
    with tarfile.open(fileobj=io.BytesIO(packed(folder))) as tar:
        assert {each.name: (each.linkname or each.mode) for each in tar} == {
            os.fsdecode(b"caf\xe9"): 0o644,
            "dangling": "nowhere",
            "out": "../outside",
            "run": 0o755,
            "text": 0o644,
            "twin": 0o644,
        }


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, ".", "has no files"),
        ({".gitignore": "*", "a": ""}, ".", "leaves all of them out"),
        ({}, "missing", "does not exist"),
        ({"index.html": "hello"}, "index.html", "name the folder"),
        ({".gitignore": ".env".encode("utf-16"), ".env": ""}, ".", "Save it as UTF-8"),
        (dict.fromkeys("abcd", ""), ".", "more than 3 files"),
    ],
)
def test_what_cannot_be_packed_gets_a_clear_error(tmp_path, monkeypatch, files, path, message):
    monkeypatch.setattr(packing, "MAX_FILES", 3)
    with pytest.raises(BadSource, match=message):
        open_archive(write(tmp_path, files) / path)


@pytest.mark.parametrize("locked", ["private", "private/file"])
def test_what_cannot_be_read_is_named(locked):
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), {"index.html": "", "private/file": ""})
        for path in (folder, *folder.rglob("*")):
            path.chmod(0 if path == folder / locked else 0o755)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Root can read anything.
        try:
            with pytest.raises(BadSource, match=f"Cannot read .*/{locked}.*: Permission denied"):
                open_archive(folder)
        finally:
            os.seteuid(user)
