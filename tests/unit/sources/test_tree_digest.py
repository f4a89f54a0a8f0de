"""Two archives have the same tree digest exactly when they unpack to the same files."""

import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiponce.client import packing
from shiponce.sources import tree
from shiponce.sources.tree_digest import tree_digest
from shiponce.sources.unpack import BadArchive, Limits, unpack
from tests.support.archives import tar, zipped
from tests.support.paths import REPOSITORY
from tests.support.programs import need


def digest_of(archive):
    return tree_digest(io.BytesIO(archive), Limits())


def packed_by_sdk(folder):
    with packing.open_archive(folder) as archive:
        return archive.read()


@pytest.fixture
def app(tmp_path):
    folder = tmp_path / "my-app"
    files = {"index.html": "hello", "src/é 日本.js": "1", "empty.txt": "", "run": "#!/bin/sh", "tool": "\x7fELF"}
    for name, text in (files | {"finder/.DS_Store": "", "deep/" + "long" * 40: "x"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "tool").chmod(0o750)
    (folder / "uploads/images").mkdir(parents=True)
    (folder / "link").symlink_to("index.html")
    os.link(folder / "index.html", folder / "twin.html")
    return folder


# Each runs beside the app's folder and a __MACOSX folder.
PACKERS = [
    "tar -czf out -C my-app .",
    "tar -cJf out --format=posix my-app",
    "tar -cf out --sort=name --mtime=@0 --hard-dereference my-app",
    "bsdtar -czf out -C my-app .",
    "bsdtar -cf out --format=zip my-app",
    "zip -qry - my-app __MACOSX > out",
    "zip -0qry out.zip my-app && mv out.zip out",
]


@pytest.mark.parametrize("command", PACKERS)
def test_real_packers_agree_with_the_sdk(app, tmp_path, command):
    need(command.split()[0])
    (tmp_path / "__MACOSX/my-app").mkdir(parents=True)
    (tmp_path / "__MACOSX/my-app/._index.html").write_text("attributes")
    subprocess.run(command, shell=True, cwd=tmp_path, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert digest_of((tmp_path / "out").read_bytes()) == digest_of(packed_by_sdk(app))


def test_the_documented_command_leaves_out_what_the_sdk_does(app, tmp_path):
    need("git")
    ignored = ["node_modules/x/index.js", "logs/a.log", "src/[b].log", "src/a b.log", ".cache/data", "tracked.log"]
    rules = {".gitignore": "node_modules/\n*.log\n/tmp\n", ".cache/.gitignore": "*"}
    for name, text in (dict.fromkeys([*ignored, "src/tmp/kept", "untracked/kept"], "") | rules).items():
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text(text)
    (app / "tmp").mkdir()
    command = re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/same-files.md").read_text(), re.DOTALL)[1]
    script = f"git init -q && git add src .gitignore && git add -f tracked.log && {command}"
    subprocess.run(script, shell=True, cwd=app, check=True, env={"PATH": os.environ["PATH"]})
    assert digest_of((tmp_path / "app.tar.gz").read_bytes()) == digest_of(packed_by_sdk(app))


EDITS = [
    "printf X | dd of=tool conv=notrunc status=none",
    "mv empty.txt src/",
    "mv empty.txt Empty.txt",
    "touch new",
    "mkdir new",
    "rmdir uploads/images",
    "rm empty.txt && mkdir empty.txt",
    "chmod +x empty.txt",
    "chmod -x tool",
    "ln -sfn twin.html link",
    "rm link && printf index.html > link",
]


def test_every_real_edit_gives_another_digest(app, tmp_path):
    digests = [digest_of(packed_by_sdk(app))]
    for number, edit in enumerate(EDITS):
        copy = shutil.copytree(app, tmp_path / str(number), symlinks=True)
        subprocess.run(edit, shell=True, cwd=copy, check=True)
        digests.append(digest_of(packed_by_sdk(copy)))
    assert len(set(digests)) == len(digests)


def test_a_script_is_the_same_without_its_executable_bit_since_unpacking_sets_it(app):
    before = digest_of(packed_by_sdk(app))
    (app / "run").chmod(0o755)
    assert digest_of(packed_by_sdk(app)) == before


def test_the_digest_changes_only_with_its_version():
    """Stored digests are compared with new ones. If this fails, raise `tree_digest.VERSION`."""
    archive = tar(("app/a", b"1"), ("app/b/run", b"#!"), ("app/c", (tarfile.SYMTYPE, "a")))
    assert digest_of(archive) == "tree-v1:53619128350c9d0f0f02eb727f74f528f3660c8ea5bbf799d26460014bf6806e"


def test_names_that_macos_decomposed_are_the_same():
    assert digest_of(zipped(("e\u0301", b"1"))) == digest_of(tar(("\xe9", b"1")))


def test_the_sdk_and_the_service_know_the_same_desktop_metadata():
    assert packing.DESKTOP_METADATA == tree.DESKTOP_METADATA


def unpacked(archive):
    """Everything that is on the disk after unpacking, as entries for `tar`, and the files that are executable."""
    with tempfile.TemporaryDirectory() as name:
        unpack(io.BytesIO(archive), root := Path(name) / "app", Limits())
        entries, executable = [], set()
        for path in sorted(root.rglob("*")):
            relative = str(path.relative_to(root))
            if path.is_symlink():
                entries.append((relative, (tarfile.SYMTYPE, str(path.readlink()))))
            elif path.is_dir():
                entries.append((relative, (tarfile.DIRTYPE, "")))
            else:
                entries.append((relative, path.read_bytes()))
                executable |= {relative} if path.stat().st_mode & 0o100 else set()
        return entries, executable


PATHS = st.lists(st.sampled_from(["a", "b", ".", ".c", ".DS_Store"]), min_size=1, max_size=3).map("/".join)
CONTENTS = st.one_of(
    st.sampled_from([b"", b"1", b"#!", (tarfile.DIRTYPE, ""), (tarfile.FIFOTYPE, ""), (tarfile.SYMTYPE, "x")]),
    st.tuples(st.just(tarfile.LNKTYPE), PATHS),
)
ARCHIVES = st.lists(st.tuples(PATHS, CONTENTS), min_size=1, max_size=4).map(lambda entries: tar(*entries))


def test_the_digest_is_that_of_what_unpacking_writes():
    trees_by_digest = {}

    @settings(max_examples=200)
    @given(ARCHIVES)
    def check(archive):
        try:
            on_disk = entries, _ = unpacked(archive)
        except BadArchive:
            with pytest.raises(BadArchive):
                digest_of(archive)
            return
        assert digest_of(archive) == digest_of(tar(*entries))
        assert trees_by_digest.setdefault(digest_of(archive), on_disk) == on_disk

    check()
    assert len(trees_by_digest) > 20
