import shutil
import subprocess

import pytest

from shiponce.dev.service import is_listening
from tests.support.ports import free_address
from tests.support.programs import need
from tests.support.waiting import until


@pytest.fixture
def busybox_image(tmp_path, monkeypatch):
    """A registry of our own stands in for Docker Hub, with an image made from this machine's static busybox."""
    address, folder = free_address(), tmp_path / "hub"
    (folder / "image/bin").mkdir(parents=True)
    shutil.copy(need("busybox"), folder / "image/bin")
    for name in ("sh", "httpd", "chmod", "head", "cat"):
        (folder / "image/bin" / name).symlink_to("busybox")
    (folder / "image/Dockerfile").write_text("FROM scratch\nCOPY bin /bin\n")
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}/data}}}}\nhttp: {{addr: '{address}'}}\n"
    )
    (folder / "registries.conf").write_text(
        f'[[registry]]\nprefix = "docker.io"\nlocation = "{address}"\ninsecure = true\n'
    )
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(folder / "registries.conf"))
    need("podman")
    with subprocess.Popen([need("docker-registry"), "serve", folder / "config.yml"]) as registry:
        try:
            until(lambda: is_listening(address))
            buildah = [need("buildah"), f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=vfs"]
            subprocess.run([*buildah, "build", "--tag=base", folder / "image"], check=True)
            for name in ("busybox:stable", "unheard-of"):
                target = f"docker://{address}/library/{name}"
                subprocess.run([*buildah, "push", "--tls-verify=false", "localhost/base", target], check=True)
            yield
        finally:
            registry.kill()
