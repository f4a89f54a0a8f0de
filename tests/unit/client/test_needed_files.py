import pytest

from shiponce.client.packing import open_archive
from tests.unit.client.test_packing import write


def warnings_for(folder, files):
    warnings = []
    write(folder, {".gitignore": "dist\n.env\n", ".env": "", "dist/app.js": "", "dist/a b.png": "", **files})
    open_archive(folder, warnings.append).close()
    return warnings


@pytest.mark.parametrize(
    ("referrer", "text", "needed"),
    [
        ("index.html", '<script src="dist/app.js"></script>', "dist/app.js"),
        ("index.html", "\ufeff<SCRIPT\r\nSRC = './dist/app.js?v=2'>", "dist/app.js"),
        ("index.html", "<link href=/dist/app.js>", "dist/app.js"),
        ("blog/post.HTML", '<img src="../dist/a b.png">', "dist/a b.png"),
        ("css/site.css", "a { background: url(/dist/a%20b.png#top) }", "dist/a b.png"),
    ],
)
def test_an_ignored_file_that_is_referred_to_is_named_once(tmp_path, referrer, text, needed):
    (warning,) = warnings_for(tmp_path, {referrer: text * 2})
    assert warning.startswith(f"{referrer!r} uses {needed!r}, which was not uploaded")


@pytest.mark.parametrize(
    "reference",
    [
        "kept.js",
        "missing.js",
        "dist",
        "//dist/app.js",
        "https://a.example/dist/app.js",
        "link/x.js",
        "%00",
        "x" * 5000,
    ],
    ids=lambda reference: reference[:40],
)
def test_other_references_give_no_warning(tmp_path, reference):
    (tmp_path / "link").symlink_to("real")
    assert not warnings_for(tmp_path, {"index.html": f'<a href="{reference}">', "kept.js": "", "real/x.js": ""})


def test_a_file_outside_the_folder_is_not_named(tmp_path):
    write(tmp_path, {"outside.js": ""})
    assert not warnings_for(tmp_path / "site", {"index.html": '<script src="../outside.js">'})
