import os
from pathlib import Path

import pytest

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.sites import links
from shiponce.orchestrator.sites.extraction import extract


@pytest.fixture
def build(tmp_path):
    """Makes a source whose output is `out`, extracts the site, deletes the source, and returns the site and notes."""

    def run(files, symlinks, **options):
        source, site = tmp_path / "source", tmp_path / "site"
        for name, text in {"out/index.html": "page", **files}.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_text(text)
        for name, target in symlinks.items():
            (source / name).symlink_to(target)
        notes = extract(source, "out", site, **options)
        assert all((source / name).read_text() == text for name, text in files.items())
        source.rename(tmp_path / "gone")
        return site, "\n".join(notes)

    return run


def test_a_link_to_elsewhere_in_the_source_is_served(build):
    files = {"common/logo.svg": "logo", "common/.env": "x", "fonts/a.woff": "font", "node_modules/.pnpm/a/a.js": "a"}
    symlinks = {
        "out/img": "../common",
        "out/again": "../common",
        "out/logo.svg": "../common/logo.svg",
        "out/absolute": "/app/fonts",
        "common/fonts": "../fonts",
        "common/itself": ".",
        "common/home.html": "../out/index.html",
        "node_modules/a": ".pnpm/a",
        "out/vendor": "../node_modules/a",
    }
    site, notes = build(files, symlinks, built_at=Path("/app"))
    expected = {
        **dict.fromkeys(["img/logo.svg", "again/logo.svg", "logo.svg", "img/itself/itself/logo.svg"], "logo"),
        **dict.fromkeys(["img/fonts/a.woff", "absolute/a.woff"], "font"),
        "img/home.html": "page",
        "vendor/a.js": "a",
    }
    assert {name: (site / name).read_text() for name in expected} == expected
    assert not (site / "img/.env").exists() and "Left out" not in notes


@pytest.mark.parametrize("target", ["..", "../.env", "../.git/config", "../shiponce.toml", "../../outside", "../none"])
def test_no_link_publishes_what_is_private(build, tmp_path, target):
    (tmp_path / "outside").write_text("private")
    files = {".env": "private", ".git/config": "private", "shiponce.toml": "private", "common/a.txt": "a"}
    site, notes = build(files, {"out/direct": target, "out/img": "../common", "common/indirect": target})
    assert not os.path.lexists(site / "direct") and not os.path.lexists(site / "img/indirect")
    assert "Left out 'direct', a link to" in notes and "Left out 'img/indirect', a link to" in notes


def test_what_links_bring_in_has_a_limit(build, monkeypatch):
    monkeypatch.setattr(links, "MAX_COPIED_ENTRIES", 2)
    with pytest.raises(BuildFailed, match="Link only to what the site needs"):
        build({"common/a": "", "common/b": ""}, {"out/img": "../common"})
