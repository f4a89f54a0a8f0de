"""A real etcd, API server, controller manager and scheduler, on loopback."""

import datetime
import ipaddress
import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack

import httpx2
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.daemons import daemon
from tests.support.ports import free_port
from tests.support.programs import need

_NETWORKING = "apis/networking.k8s.io/v1"
_GROUPS = {
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "ingresses": _NETWORKING,
    "networkpolicies": _NETWORKING,
}
_CONTROLLERS = "job,deployment,replicaset,garbagecollector,serviceaccount,resourcequota,endpointslice,disruption"


class Administrator:
    """Calls the control plane whose files are in a folder, with every right."""

    def __init__(self, folder):
        self.folder, self.certificate, self.admin = folder, folder / "tls.crt", folder / "admin.kubeconfig"
        config = json.loads(self.admin.read_text())
        self.url, self.token = config["clusters"][0]["cluster"]["server"], config["users"][0]["user"]["token"]
        trust, headers = ssl.create_default_context(cafile=self.certificate), {"Authorization": f"Bearer {self.token}"}
        self.http = httpx2.Client(base_url=self.url, verify=trust, headers=headers, trust_env=False, timeout=60)
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(self.admin)}

    def run(self, program, *arguments, check=True, **options):
        """Runs kubectl or helm."""
        command = [need(program), *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def call(self, method, namespace, path, body=None, **parameters):
        """`path` is such as "pods" or "pods/name/status". Gives None for what is not there."""
        url = f"{_GROUPS.get(path.partition('/')[0], 'api/v1')}/namespaces/{namespace}/{path}"
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, url, json=body, params=parameters, headers=headers)
        assert response.is_success or response.status_code == 404, response.text
        return response.json() if response.is_success else None

    def list(self, namespace, kind, **labels):
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return self.call("GET", namespace, kind, labelSelector=selector)["items"]

    def names(self, namespace, kind):
        return {each["metadata"]["name"] for each in self.list(namespace, kind)}

    def secret(self, namespace, name, values):
        self.call("POST", namespace, "secrets", {"metadata": {"name": name}, "stringData": values})


class ControlPlane(Administrator, ExitStack):
    """One self-signed certificate serves every part. It is also for `names`, which are host names or IP addresses."""

    def __init__(self, folder, names):
        ExitStack.__init__(self)
        self.folder, self.url = folder, f"https://127.0.0.1:{free_port()}"
        self.certificate, self.key = _self_signed(folder, names)
        token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig("admin", token)
        Administrator.__init__(self, folder)

    def start(self):
        self.enter_context(self.http)
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            "etcd",
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}"),
            *(f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}", "--unsafe-no-fsync"),
        )
        self._run(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(f"--secure-port={self.url.rpartition(':')[2]}", "--service-cluster-ip-range=10.96.0.0/16"),
            *(f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self.key}", "--cert-dir=."),
            *(f"--service-account-key-file={self.key}", f"--service-account-signing-key-file={self.key}"),
            *("--service-account-issuer=test", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            *("--enable-admission-plugins=OwnerReferencesPermissionEnforcement", "--allow-privileged"),
            *("--watch-cache=false", "--endpoint-reconciler-type=none"),
            is_ready=self._is_ready,
        )
        common = (f"--kubeconfig={self.admin}", "--secure-port=0", "--leader-elect=false", "--kube-api-qps=500")
        self._run("kube-controller-manager", *common, f"--controllers={_CONTROLLERS}")
        self._run("kube-scheduler", *common)

    def _run(self, name, *arguments, **options):
        self.enter_context(daemon(self.folder, name, *arguments, env=self.environment, **options))

    def _is_ready(self):
        try:
            return self.http.get("readyz").is_success
        except httpx2.HTTPError:
            return False

    def kubeconfig(self, name, token, url=None):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "c", "cluster": {"server": url or self.url, "certificate-authority": "tls.crt"}}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "shiponce"}}],
            "current-context": "c",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path


def _self_signed(folder, names):
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    hosts = [
        x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        for host in ("127.0.0.1", *names)
    ]
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), False)
    builder = builder.add_extension(x509.BasicConstraints(True, None), True)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "tls.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "tls.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain))
    return folder / "tls.crt", folder / "tls.key"
