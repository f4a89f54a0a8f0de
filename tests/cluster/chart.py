"""Pushes the images, and installs or upgrades the chart with the commands of docs/kubernetes.md."""

import json
import subprocess
import sys
from pathlib import Path

from tests.cluster.cache import RUNNING
from tests.cluster.network import DNS_PORT, HOST, INGRESS, MIRROR, MIRROR_PORT, REGISTRY, REGISTRY_PORT, S3_PORT
from tests.support.paths import REPOSITORY
from tests.support.seaweed import BUCKET
from tests.system.kubernetes.control_plane import Administrator
from tests.system.kubernetes.test_manual import block

_OPERATOR = RUNNING / "operator"
_HOST = {"ipBlock": {"cidr": f"{HOST}/32"}}
# The node needs more than Helm's usual five minutes on a busy machine.
_PATIENT_HELM = 'helm() { command helm "$@" --timeout=20m; }\n'


def values(images):
    # The node is over ten times slower than a real one. Each readiness probe starts Python, which takes seconds there.
    # A much longer period would delay the start: a new kubelet first waits for a random part of it.
    service = {
        "readinessProbe": {"periodSeconds": 120, "timeoutSeconds": 100},
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
    }
    timeouts = {"SHIPONCE_HEALTH_TIMEOUT_SECONDS": 120, "SHIPONCE_STOP_SECONDS": 30, "SHIPONCE_DRAIN_SECONDS": 10}
    return {
        "images": {**images, "pullSecret": "pull"},
        "sourceStore": {"url": f"s3://{BUCKET}/sources", "secret": "s3"},
        "tls": {"secret": "tls"},
        "publish": {**service, "env": {"SHIPONCE_DNS_SERVERS": f"{HOST}:{DNS_PORT}"}},
        "orchestrator": {**service, "replicas": 1, "env": timeouts},
        "builds": {
            "registry": f"{REGISTRY}/apps",
            "insecureRegistry": True,
            "registryMirrors": {REGISTRY: MIRROR},
            "pushSecret": "push",
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
            "egress": [{"to": [_HOST], "ports": [{"port": REGISTRY_PORT}, {"port": MIRROR_PORT}, {"port": S3_PORT}]}],
        },
        "apps": {
            "domain": "localhost",
            "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}},
        },
        # Traefik runs outside the VM, so it is admitted by its address, as a controller on a host's network is.
        "ingress": {"className": "traefik", "from": [_HOST], "address": f"http://{INGRESS}"},
    }


def push(layout, tag):
    """Returns the image's name with its digest, so that a changed image replaces the pods that run it."""
    image, digest = f"{REGISTRY}/platform/{tag}:test", _OPERATOR / "digest"
    options = ["--quiet", "--dest-tls-verify=false", f"--authfile={_OPERATOR}/push.json", f"--digestfile={digest}"]
    subprocess.run(["skopeo", "copy", *options, f"oci:{layout}:{tag}", f"docker://{image}"], check=True)
    return f"{image}@{digest.read_text().strip()}"


def install(layout):
    api = Administrator(RUNNING / "plane")
    images = {tag: push(layout, tag) for tag in ("services", "builder", "runtime")}
    (_OPERATOR / "values.yaml").write_text(json.dumps(values(images), indent=2))
    (_OPERATOR / "deploy").unlink(missing_ok=True)
    (_OPERATOR / "deploy").symlink_to(REPOSITORY / "deploy")

    manifest = api.run("helm", "template", "deploy/helm/shiponce", "-f", "values.yaml", cwd=_OPERATOR).stdout
    installed = _OPERATOR / "installed"
    if installed.exists() and installed.read_text() == manifest:
        return
    print("Installing the chart", flush=True)
    api.run("kubectl", "wait", "--for=condition=Ready", "pod/dns", "-n", "kube-system", "--timeout=10m")
    api.environment["DATABASE_URL"] = (_OPERATOR / "database-url").read_text()
    commands = block("helm upgrade shiponce" if installed.exists() else "helm install")
    installed.write_text("")
    api.run("bash", "-euo", "pipefail", "-c", _PATIENT_HELM + commands, cwd=_OPERATOR)
    _admit_the_tests(api)
    installed.write_text(manifest)


def _admit_the_tests(api):
    """The chart lets only pods call Publish, and the tests run outside the VM."""
    spec = {
        "podSelector": {"matchLabels": {"app.kubernetes.io/component": "publish"}},
        "ingress": [{"from": [_HOST], "ports": [{"port": "grpc"}]}],
    }
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "tests"}}
    api.run("kubectl", "apply", "--namespace=shiponce", "-f", "-", input=json.dumps({**policy, "spec": spec}))


if __name__ == "__main__":
    install(Path(sys.argv[1]))
