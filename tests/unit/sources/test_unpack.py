import io
import struct
import tarfile
import zipfile
import zlib

import pytest

from shiponce.orchestrator.sites import extraction
from shiponce.sources.tree_digest import tree_digest
from shiponce.sources.unpack import BadArchive, Limits, unpack
from tests.support.archives import tar, zipped


@pytest.fixture
def unpacked(tmp_path):
    def unpacked(data):
        root = tmp_path / "app"
        unpack(io.BytesIO(data), root, Limits(bytes=1000, entries=20))
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if not path.is_dir()}

    yield unpacked
    assert [path.name for path in tmp_path.iterdir()] == ["app"]


@pytest.mark.parametrize("pack", [tar, zipped])
def test_wrapping_folder_and_litter_go(unpacked, pack):
    litter = [("__MACOSX/app/._a", b""), (".DS_Store", b""), ("._app", b""), ("app/Thumbs.db", b"")]
    litter += [("Icon\r", b""), (".directory", b""), ("app/a:Zone.Identifier", b"")]
    assert unpacked(pack(("app/a", b"1"), ("app/app/日本", b"2"), *litter)) == {"a": b"1", "app/日本": b"2"}


def test_zips_with_backslashes_and_unflagged_utf8(unpacked):
    data = zipped(("a\\XX", b"1"), ("b", b"2")).replace(b"XX", "é".encode())
    assert unpacked(data) == {"a/é": b"1", "b": b"2"}


def test_a_zip_with_names_in_a_code_page_and_again_in_utf8(unpacked):
    legacy, proper = "да".encode("cp866"), "да".encode()
    member = zipfile.ZipInfo("XX")
    member.extra = struct.pack("<HHB", 0x5455, 1, 0) + struct.pack("<HHBL", 0x7075, 9, 1, zlib.crc32(legacy)) + proper
    assert unpacked(zipped((member, b"1")).replace(b"XX", legacy)) == {"да": b"1"}


@pytest.mark.parametrize(
    "data", [zipped(("XX", b"")).replace(b"XX", b"\xa4\xa0"), tar(("\udca4\udca0", b""))], ids=["zip", "tar"]
)
def test_a_name_in_an_unknown_encoding_gets_a_note(data, tmp_path):
    [note] = unpack(io.BytesIO(data), tmp_path / "app", Limits())
    assert "does not name the encoding" in note


def test_a_link_cannot_leave_by_way_of_the_wrapping_folder(tmp_path):
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside/a").touch()
    data = tar(
        ("beside/a", b""), ("beside/in", (tarfile.SYMTYPE, "a")), ("beside/out", (tarfile.SYMTYPE, "../beside/a"))
    )
    [note] = unpack(io.BytesIO(data), tmp_path / "app", Limits())
    assert "'out'" in note and sorted(path.name for path in (tmp_path / "app").iterdir()) == ["a", "in"]


def test_only_links_that_stay_inside_are_kept(unpacked):
    links = {"in": "a", "out": "/etc/passwd", "here": ".", "up": "here/.."}
    entries = [(name, (tarfile.SYMTYPE, target)) for name, target in links.items()]
    assert unpacked(tar(("a", b"1"), ("hard", (tarfile.LNKTYPE, "a")), *entries)) == dict.fromkeys(
        ["a", "hard", "in"], b"1"
    )


BAD = {
    "parent": (tar(("../x", b"")), "outside"),
    "zip parent": (zipped(("..\\x", b"")), "outside"),
    "through a link": (tar(("l", (tarfile.SYMTYPE, "..")), ("l/x", b"")), "cannot be unpacked"),
    "hard link out": (tar(("l", (tarfile.LNKTYPE, "/etc/passwd"))), "outside"),
    "file and folder": (tar(("a", b""), ("a/b", b"")), "cannot be unpacked"),
    "long name": (tar(("a" * 300, b"")), "cannot be unpacked"),
    "bytes": (zipped(("a", b"0" * 1001)), "1,000 bytes"),
    "bytes by links": (tar(("a", b"0" * 600), ("b", (tarfile.LNKTYPE, "a"))), "1,000 bytes"),
    "implied folders": (tar(("a/" * 30 + "b", b"")), "20 files"),
    "depth": (tar(("a/" * 70 + "b", b"")), "deep"),
    "huge header": (tar(("a" * 2_000_000, b"")), "damaged"),
    "cut zip": (zipped(("a", b"1"))[:-10], "damaged"),
    "text": (b"hello", "not a zip or tar"),
    "empty": (b"", "not a zip or tar"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_archives(unpacked, case):
    data, said = BAD[case]
    with pytest.raises(BadArchive, match=said):
        unpacked(data)
    with pytest.raises(BadArchive, match=said):
        tree_digest(io.BytesIO(data), Limits(bytes=1000, entries=20))


@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_file_may_be_inside_64_folders_and_no_more(tmp_path, pack):
    def archive(depth):
        path = "a/" * depth + "page"
        return io.BytesIO(pack(("index.html", b""), (path, b"deep"), (f"__MACOSX/{path}", b"")))

    limits = Limits(bytes=1000, entries=100)
    unpack(archive(64), tmp_path / "app", limits)
    extraction.extract(tmp_path / "app", ".", tmp_path / "site")
    assert (tmp_path / "site" / ("a/" * 64) / "page").read_text() == "deep"
    assert tree_digest(archive(64), limits)
    with pytest.raises(BadArchive, match="more than 64 folders deep"):
        unpack(archive(65), tmp_path / "deeper", limits)


@pytest.mark.parametrize("pack", [tar, zipped])
def test_names_that_macos_decomposed_are_composed(unpacked, pack):
    assert unpacked(pack(("e\u0301/e\u0301", b"1"), ("\ufa10", b"2"))) == {"\xe9/\xe9": b"1", "\ufa10": b"2"}


def test_a_link_follows_a_composed_name(unpacked):
    assert unpacked(tar(("e\u0301", b"1"), ("a", (tarfile.SYMTYPE, "e\u0301"))))["a"] == b"1"


@pytest.mark.parametrize("rest", ["", "/a"])
def test_two_spellings_of_one_name_are_refused(unpacked, rest):
    with pytest.raises(BadArchive, match="two Unicode spellings"):
        unpacked(tar((f"e\u0301{rest}", b"1"), (f"\xe9{rest}", b"2")))
