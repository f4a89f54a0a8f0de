"""Servers as `dev`, `serve` and `down` treat them, and sources as people make them."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import httpx2
import pytest

from tests.support.programs import need
from tests.support.waiting import until
from tests.system.end_to_end.conftest import terminal  # noqa: F401

SERVER = Path(__file__).parents[1] / "orchestrator/sample_server.py"


def test_a_server_stops_with_dev_and_comes_back_with_it(terminal, tmp_path):  # noqa: F811
    def page():
        url = f"http://{terminal.settings['gateway_address']}/env/KEY"
        return httpx2.get(url, headers={"Host": "shop.localhost"}, trust_env=False, timeout=60).text

    (folder := tmp_path / "shop").mkdir()
    shutil.copy(SERVER, folder / "server.py")
    (folder / "page").touch()
    (folder / "Procfile").write_text("web: python3 server.py\n")
    dev = terminal.dev()
    assert terminal.run("vars", "set", "KEY=hunter22", "--project", "shop").returncode == 0
    assert terminal.run("publish", folder).returncode == 0
    assert page() == "hunter22"
    dev.terminate()
    assert dev.wait() == 0 and not terminal.processes()
    assert list(terminal.data_dir.glob("apps/*/builds/*/app/stopped-gracefully"))
    dev = terminal.dev()
    until(lambda: page() == "hunter22")
    dev.kill()
    assert terminal.run("down").returncode == 0
    assert not terminal.processes()


def test_serve_refuses_without_a_sandbox_unless_told_otherwise(terminal, tmp_path, monkeypatch):  # noqa: F811
    (folder := tmp_path / "bin").mkdir()
    (folder / "bwrap").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo bubblewrap 0.11 && exit\necho "No user namespaces" >&2; exit 1\n'
    )
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    refused = terminal.run("serve", "orchestrator", orchestrator_token="test", **terminal.settings)
    assert refused.returncode and "No user namespaces" in refused.stderr and "SHIPONCE_SANDBOX=off" in refused.stderr
    for sandbox in ("auto", "off"):
        settings = {"orchestrator_token": "test", "sandbox": sandbox}
        process = terminal.start("serve", "orchestrator", until_it_says="orchestrator is serving", **settings)
        assert ("NOT sandboxed" in process.output()) == (sandbox == "auto")
        process.terminate()
        process.wait()


@pytest.fixture
def saved_by_notepad(tmp_path):
    (folder := tmp_path / "Mon café").mkdir()
    shutil.copy(SERVER, folder / "сервер.py")
    (folder / "page").write_text("日本")
    (folder / "Procfile").write_bytes("\ufeff# The site\r\n\r\nweb: python3 сервер.py \r\n".encode())
    return folder


def test_archives_from_each_system_go_live(stack, saved_by_notepad, tmp_path):
    folder = saved_by_notepad
    with zipfile.ZipFile(tmp_path / "explorer.zip", "w") as windows, zipfile.ZipFile(tmp_path / "mac.zip", "w") as mac:
        windows.writestr("desktop.ini", "")
        mac.writestr(".DS_Store", "")
        for path in folder.iterdir():
            windows.writestr(f"{folder.name}\\{path.name}", path.read_bytes())
            mac.write(path, f"{folder.name}/{path.name}")
            mac.writestr(f"__MACOSX/{folder.name}/._{path.name}", "")
    subprocess.run([need("tar"), "-cf", "inside.tar", "-C", folder, "."], cwd=tmp_path, check=True)
    shutil.make_archive(tmp_path / "wrapped", "xztar", tmp_path, folder.name)
    with stack.client() as client:
        for name in ("explorer.zip", "mac.zip", "inside.tar", "wrapped.tar.xz"):
            slug = name.partition(".")[0]
            outcome = client.follow(client.publish(slug, tmp_path / name, slug=slug))
            assert outcome.succeeded and stack.get(slug).text == "日本", outcome
