"""One control plane with the chart installed. Every orchestrator in these tests has only the chart's own rights."""

import base64
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.kubernetes.record import domain_route_name, route_name
from shiponce.orchestrator.local.podman import wait_for_cleanup
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from tests.support.paths import REPOSITORY
from tests.support.ports import free_address
from tests.support.programs import execute_sql, need, unavailable
from tests.support.seaweed import BUCKET, s3_server
from tests.support.waiting import until
from tests.system.kubernetes.control_plane import ControlPlane
from tests.system.kubernetes.node import Node
from tests.system.kubernetes.registry import Registry

CHART = REPOSITORY / "deploy" / "helm" / "shiponce"
SYSTEM, APPS, BUILDS = "shiponce", "shiponce-apps", "shiponce-builds"


class Installation(ExitStack):
    def __init__(self, folders, database_url):
        super().__init__()
        self._folders, self.database_url, self.token = folders, database_url, secrets.token_hex(16)

    def start(self):
        names = [f"shiponce-{role}.{SYSTEM}.svc" for role in ("publish", "orchestrator")]
        self.plane = plane = self.enter_context(ControlPlane(self._folders.mktemp("plane"), names))
        self.registry = self.enter_context(Registry(self._folders.mktemp("registry")))
        plane.start()
        self.registry.start()
        s3 = self.enter_context(s3_server(self._folders.mktemp("s3")))
        self.node = self.enter_context(Node(self._folders.mktemp("node"), plane, self.registry))

        restricted = {"name": SYSTEM, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        plane.http.post("api/v1/namespaces", json={"metadata": restricted}).raise_for_status()
        tokens = {"TOKEN": self.token, "ORCHESTRATOR_TOKEN": "test", "SECRET_KEY": secrets.token_hex(32)}
        plane.secret(SYSTEM, "shiponce", {"DATABASE_URL": self.database_url, **tokens})
        certificate = plane.certificate.read_text()
        plane.secret(SYSTEM, "tls", {"tls.crt": certificate, "ca.crt": certificate, "tls.key": plane.key.read_text()})
        plane.secret(SYSTEM, "s3", s3)
        self.values = plane.folder / "values.json"
        self.values.write_text(json.dumps(self._values()))
        plane.run("helm", "install", "shiponce", CHART, "-n", SYSTEM, "-f", self.values, "--wait", "--timeout=200s")
        plane.secret(BUILDS, "s3", s3)
        plane.secret(BUILDS, "push", {".dockerconfigjson": self.registry.auth_file.read_text()})
        self.account = plane.call("POST", SYSTEM, "serviceaccounts/shiponce-orchestrator/token", {})["status"]["token"]
        self.kubeconfig = plane.kubeconfig("orchestrator", self.account)

    def _values(self):
        return {
            "images": {"services": "services", "builder": "builder", "runtime": f"{self.registry.address}/runtime"},
            "sourceStore": {"url": f"s3://{BUCKET}/prefix", "secret": "s3"},
            "tls": {"secret": "tls"},
            "publish": {"env": {"SHIPONCE_HEARTBEAT_SECONDS": 1, "SHIPONCE_CLAIM_TTL_SECONDS": "4"}},
            "builds": {"registry": f"{self.registry.address}/apps", "insecureRegistry": True, "pushSecret": "push"},
            "apps": {"domain": "apps.test", "directChecks": False},  # The simulated node's apps do not run.
            "ingress": {
                "namespace": "ingress",
                "from": [{"ipBlock": {"cidr": "10.9.0.0/24"}}],
                "className": "test",
                "annotations": {"example.com/a": "b"},
                "delaySeconds": 0,
            },
        }

    def environment(self, role):
        """What the chart gives one of its pods, less the metrics port, and with a file for its service account."""
        pod = self.node.pod_of(f"shiponce-{role}-")
        environment, _ = pod.prepare(pod.containers[0])
        del environment["SHIPONCE_METRICS_ADDRESS"], environment[f"SHIPONCE_{role.upper()}_ADDRESS"]
        return {**environment, "SHIPONCE_KUBERNETES_CONFIG": str(self.kubeconfig)}

    def service_behind(self, slug):
        """The spec of the Service to which a slug, a preview's name or a custom domain leads. It is empty if none."""
        name, host = (domain_route_name(slug), slug) if "." in slug else (route_name(slug), f"{slug}.apps.test")
        if not (ingress := self.plane.call("GET", APPS, f"ingresses/{name}")):
            return {}
        (rule,) = ingress["spec"]["rules"]
        assert rule["host"] == host
        service = self.plane.call("GET", APPS, f"services/{rule['http']['paths'][0]['backend']['service']['name']}")
        return service["spec"] if service else {}

    def pods_behind(self, slug):
        """The ready pods that an ingress controller would send a visitor to."""
        selector = self.service_behind(slug).get("selector")
        pods = self.plane.list(APPS, "pods", **selector) if selector else []
        return [self.node.pods[APPS, pod["metadata"]["name"]] for pod in pods if _is_ready(pod)]

    def visit(self, slug):
        """The app's page, or "suspended" if the slug leads to a pod that serves the neutral page."""
        for pod in self.pods_behind(slug):
            return "suspended" if "respond" in pod.containers[0].get("args", []) else pod.files["index.html"]
        return None

    def places_that_hold(self, text):
        """The objects, pods' logs and images that have this text in them."""
        kinds = [(APPS, kind) for kind in ("services", "ingresses", "deployments", "replicasets", "pods", "secrets")]
        kinds += [(APPS, "jobs")] + [(BUILDS, kind) for kind in ("jobs", "pods", "secrets")]
        contents = {}
        for namespace, kind in kinds:
            for each in self.plane.list(namespace, kind):
                name, values = each["metadata"]["name"], map(base64.b64decode, each.get("data", {}).values())
                logs = self.node.pods[namespace, name].folder.glob("*.log") if kind == "pods" else []
                contents[f"{kind}/{name}"] = str([each, *values, *(log.read_bytes() for log in logs)])
        for path in (f"apps/{app}" for app in self.plane.names(APPS, "services")):
            for tag in self.registry.tags(path):
                is_cache = tag.startswith("cache-")
                contents[f"{path}:{tag}"] = str(is_cache or self.registry.top_layer(f"{path}:{tag}"))
        return [place for place, content in contents.items() if text in content]

    @contextmanager
    def quota(self, **hard):
        """Limits the apps' namespace for a while."""
        self.plane.call("POST", APPS, "resourcequotas", {"metadata": {"name": "test"}, "spec": {"hard": hard}})
        try:
            until(lambda: self.plane.call("GET", APPS, "resourcequotas/test")["status"].get("used"))
            yield
        finally:
            self.plane.call("DELETE", APPS, "resourcequotas/test")

    def empty(self):
        self.node.slow_apps_ready.clear()
        self.node.set_full(False)
        kinds = [(APPS, "services"), (APPS, "ingresses"), (APPS, "deployments"), (APPS, "jobs"), (BUILDS, "jobs")]
        for namespace, kind in kinds:
            self.plane.call("DELETE", namespace, kind, propagationPolicy="Background")
        until(lambda: not (self.plane.names(APPS, "pods") or self.plane.names(BUILDS, "pods")))
        until(lambda: self.plane.names(APPS, "secrets") | self.plane.names(BUILDS, "secrets") == {"s3", "push"})


def _is_ready(pod):
    """A new pod has no conditions, and then only PodScheduled until its node has reported on it."""
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", []))


@pytest.fixture(scope="package")
def installation(tmp_path_factory, postgres):
    for program in ("etcd", "kube-apiserver", "helm", "docker-registry", "weed", "buildah", "crane"):
        need(program)
    if os.geteuid():
        unavailable("These tests run buildah as root, as a build's pod does.")
    execute_sql(postgres.url(), "CREATE DATABASE kubernetes")
    with Installation(tmp_path_factory, postgres.url("kubernetes")) as installation:
        installation.start()
        yield installation
    execute_sql(postgres.url(), "DROP DATABASE kubernetes WITH (FORCE)")


@pytest.fixture
def cluster(installation, monkeypatch):
    """The installation with no apps, and this process set up as the chart sets up an orchestrator."""
    for name, value in installation.environment("orchestrator").items():
        if name.startswith("SHIPONCE_KUBERNETES_"):
            monkeypatch.setenv(name, value)
    yield installation
    installation.empty()
    errors, installation.node.errors = installation.node.errors, []
    assert not errors


@pytest.fixture
def settings(cluster, tmp_path):
    """Sources are in a folder here. test_replicas.py has them on S3."""
    fixed = {"backend": "kubernetes", "orchestrator_token": "test", "app_domain": "apps.test", "retained_releases": 2}
    return OrchestratorSettings(data_dir=tmp_path, orchestrator_address=free_address(), **fixed)


@pytest.fixture
async def caller(settings):
    caller = Caller(settings)
    async with caller.channel:
        yield caller


@pytest.fixture
async def serving(settings):
    async with running(settings):
        yield


@pytest.fixture
def podman(cluster, tmp_path, request):
    state = tempfile.TemporaryDirectory()  # podman refuses a long path for this.
    request.addfinalizer(state.cleanup)
    stores = (f"--root={tmp_path}/root", f"--runroot={state.name}/run", f"--tmpdir={state.name}/tmp")
    options = (
        "--storage-driver=vfs",
        f"--runtime={need('runc')}",
        "--cgroup-manager=cgroupfs",
        "--events-backend=none",
    )
    command = [need("podman"), *stores, *options]

    def podman(*arguments, check=True):
        done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        print(done.stderr, end="")
        return done.stdout

    yield podman
    podman("rm", "--all", "--force", "--time=0")
    wait_for_cleanup(Path(state.name, "run"))


@pytest.fixture
def runtime(cluster, podman, tmp_path):
    """Stands in for the runtime image, whose own base cannot be pulled here: a shell and Caddy."""
    root = tmp_path / "runtime" / "root"
    loaders = {loader.relative_to("/"): loader for loader in Path("/").glob("lib*/ld-linux*")}  # Caddy's may need one.
    for name, original in {"bin/caddy": need("caddy"), "bin/busybox": need("busybox"), **loaders}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, root / name)
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    (root / "bin/sh").symlink_to("busybox")
    (root.parent / "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
    podman("build", "--network=none", "--tag=runtime", root.parent)
    login = ("--tls-verify=false", f"--authfile={cluster.registry.auth_file}")
    podman("push", *login, "localhost/runtime", f"{cluster.registry.address}/runtime")
    return login


def files(page="one", script="", behaviour="", **settings):
    """The smallest source that has a build script and makes a real image. `settings` go in its shiponce.toml."""
    settings |= {"build": "sh build.sh", "dockerfile": "Dockerfile"}
    return {
        "shiponce.toml": "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()),
        "Dockerfile": "FROM scratch\nCOPY index.html behaviour /\n",
        "build.sh": script,
        "index.html": page,
        "behaviour": behaviour,
    }
