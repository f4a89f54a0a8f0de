import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from shiponce import programs
from shiponce.problems import SetupError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The only folder on PATH, beside a cache that holds a fetched Caddy."""
    (tmp_path / "cache/caddy-2").mkdir(parents=True)
    (tmp_path / "cache/caddy-2/.complete").touch()
    monkeypatch.setenv("SHIPONCE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def install_caddy(folder, script):
    (folder / "caddy").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "caddy").chmod(0o755)


@pytest.mark.parametrize("version", ["v2.11.0 h1:abc=", "2.100.1", "v3.0.0"])
def test_a_new_enough_installed_program_is_used(folder, version):
    install_caddy(folder, f"echo '{version}'")
    assert programs.find("caddy") == folder / "caddy"


@pytest.mark.parametrize("script", ["echo 2.6.2", "echo unknown", "echo 2.11.0; exit 1"])
def test_an_old_or_broken_one_is_passed_over(folder, script):
    install_caddy(folder, script)
    assert programs.find("caddy") == folder / "cache/caddy-2/bin/caddy"


def test_a_failed_fetch_says_what_to_install(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("SHIPONCE_CACHE_DIR", str(folder / "file/cache"))
    with pytest.raises(SetupError, match=r"Not a directory[\s\S]*Install caddy 2.11 or newer"):
        programs.find("caddy")


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="It downloads from conda-forge; CI=true runs it.")
def test_fetches_at_once_share_one_download_and_replace_an_interrupted_one(folder, capfd):
    (folder / "cache/caddy-2/.complete").rename(folder / "cache/caddy-2/half-written")
    with ThreadPoolExecutor() as threads:
        (path,) = set(threads.map(programs.find, ["caddy"] * 3))
    assert "2." in subprocess.check_output([path, "version"], text=True)
    assert capfd.readouterr().err.count("Fetching caddy") == 1
    assert not (folder / "cache/caddy-2/half-written").exists()
