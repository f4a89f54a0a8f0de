"""A real image registry on loopback, which asks for a password."""

import base64
import io
import json
import tarfile
from contextlib import ExitStack

import httpx2

from shiponce.dev.service import is_listening
from tests.support.daemons import daemon
from tests.support.ports import free_address

_USER, _PASSWORD, _BCRYPT = "test", "dummy", "$2a$04$I8iwHA7hmYM0lSeeyySlAeoasvhoOgaLOyGOrChphgPfEZSkqCBa6"
_MANIFESTS = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"


class Registry(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.address = folder, free_address()
        login = base64.b64encode(f"{_USER}:{_PASSWORD}".encode()).decode()
        self.auth_file = folder / "auth.json"
        self.auth_file.write_text(json.dumps({"auths": {self.address: {"auth": login}}}))
        (folder / "users").write_text(f"{_USER}:{_BCRYPT}\n")
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "images")}},
            "http": {"addr": self.address},
            "auth": {"htpasswd": {"realm": "test", "path": "users"}},
        }
        (folder / "config.yml").write_text(json.dumps(config))

    def start(self):
        ready = {"is_ready": lambda: is_listening(self.address)}
        self.enter_context(daemon(self.folder, "docker-registry", "serve", "config.yml", **ready))

    def top_layer(self, image):
        """The small files in an image's last layer, by their base names. Raises httpx2.HTTPError."""
        place, _, digest = image.removeprefix(f"{self.address}/").partition("@")
        url = f"http://{self.address}/v2/{place.partition(':')[0]}"
        with httpx2.Client(auth=(_USER, _PASSWORD), headers={"Accept": _MANIFESTS}, verify=False, trust_env=False) as c:
            manifest = c.get(f"{url}/manifests/{digest}").raise_for_status().json()
            layer = c.get(f"{url}/blobs/{manifest['layers'][-1]['digest']}").raise_for_status().content
        with tarfile.open(fileobj=io.BytesIO(layer)) as tar:
            small = [member for member in tar if member.isfile() and member.size < 65536]
            return {m.name.rpartition("/")[2]: tar.extractfile(m).read().decode(errors="replace") for m in small}
