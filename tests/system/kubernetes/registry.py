"""A real image registry on loopback, which asks for a password."""

import base64
import gzip
import hashlib
import io
import json
import platform
import tarfile
from contextlib import ExitStack

import httpx2

from shiponce.dev.service import is_listening
from tests.support.daemons import daemon
from tests.support.ports import free_address

_PASSWORD, _BCRYPT = "dummy", "$2a$04$I8iwHA7hmYM0lSeeyySlAeoasvhoOgaLOyGOrChphgPfEZSkqCBa6"
_OCI = "application/vnd.oci.image"
_MANIFESTS = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"


class Registry(ExitStack):
    """With no `user`, it asks for no password."""

    def __init__(self, folder, user="test", can_delete=True):
        super().__init__()
        self.folder, self.address = folder, free_address()
        options = {"headers": {"Accept": _MANIFESTS}, "verify": False, "trust_env": False, "timeout": 60}
        self.http = self.enter_context(
            httpx2.Client(base_url=f"http://{self.address}/v2/", auth=(user, _PASSWORD), **options)
        )
        login = base64.b64encode(f"{user}:{_PASSWORD}".encode()).decode()
        self.auth_file = folder / "auth.json"
        self.auth_file.write_text(json.dumps({"auths": {self.address: {"auth": login}}}))
        (folder / "users").write_text(f"{user}:{_BCRYPT}\n")
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "images")}, "delete": {"enabled": can_delete}},
            "http": {"addr": self.address},
        }
        if user:
            config["auth"] = {"htpasswd": {"realm": "test", "path": "users"}}
        (folder / "config.yml").write_text(json.dumps(config))

    def start(self):
        ready = {"is_ready": lambda: is_listening(self.address)}
        self.enter_context(daemon(self.folder, "docker-registry", "serve", "config.yml", **ready))

    def top_layer(self, image):
        """The small files in an image's last layer, by their base names. Raises httpx2.HTTPError."""
        place, _, digest = image.removeprefix(f"{self.address}/").partition("@")
        path, _, tag = place.partition(":")
        manifest = self.http.get(f"{path}/manifests/{digest or tag or 'latest'}").raise_for_status().json()
        layer = self.http.get(f"{path}/blobs/{manifest['layers'][-1]['digest']}").raise_for_status().content
        with tarfile.open(fileobj=io.BytesIO(layer)) as tar:
            small = [member for member in tar if member.isfile() and member.size < 65536]
            return {m.name.rpartition("/")[2]: tar.extractfile(m).read().decode(errors="replace") for m in small}

    def tags(self, path):
        response = self.http.get(f"{path}/tags/list")
        return set() if response.status_code == 404 else set(response.raise_for_status().json()["tags"] or [])

    def put_image(self, path, tag, files, **annotations):
        """Stores an image of one layer, and returns its digest. Equal arguments give an equal digest."""
        layer = tar_of(files)
        root = {"type": "layers", "diff_ids": [_digest(layer)]}
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        config = json.dumps({"architecture": architecture, "os": "linux", "config": {}, "rootfs": root}).encode()
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": self._put_blob(path, f"{_OCI}.config.v1+json", config),
            "layers": [self._put_blob(path, f"{_OCI}.layer.v1.tar+gzip", gzip.compress(layer, mtime=0))],
            "annotations": annotations,
        }
        return self.put_manifest(path, tag, manifest)

    def put_manifest(self, path, tag, manifest):
        data, headers = json.dumps(manifest).encode(), {"Content-Type": manifest["mediaType"]}
        self.http.put(f"{path}/manifests/{tag}", content=data, headers=headers).raise_for_status()
        return _digest(data)

    def _put_blob(self, path, media_type, data):
        location = self.http.post(f"{path}/blobs/uploads/").raise_for_status().headers["Location"]
        self.http.put(f"{location}&digest={_digest(data)}", content=data).raise_for_status()
        return {"mediaType": media_type, "digest": _digest(data), "size": len(data)}


def tar_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
