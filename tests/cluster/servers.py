"""Runs the node in a VM and, at full speed outside it, the control plane, the stores and the ingress controller.

It runs in the cluster's network namespace until it gets SIGTERM or SIGINT.
"""

import json
import signal
from contextlib import ExitStack
from urllib.parse import urlsplit

from shiponce.dev.postgres import Postgres
from tests.cluster import machine, network, policies
from tests.cluster.cache import RUNNING
from tests.cluster.network import (
    API_PORT,
    DATABASE_PORT,
    DNS_PORT,
    HOST,
    INGRESS,
    MIRROR_PORT,
    REGISTRY,
    REGISTRY_PORT,
    S3_PORT,
)
from tests.support.daemons import daemon
from tests.support.dns_server import DnsServer
from tests.support.seaweed import s3_server
from tests.support.waiting import until
from tests.system.kubernetes.control_plane import ControlPlane
from tests.system.kubernetes.registry import Registry

_FURTHER_OPTIONS = {
    # Nothing here would remove the taint that a new node gets, because no controller watches nodes.
    "kube-apiserver": [
        "--kubelet-preferred-address-types=InternalIP",
        "--disable-admission-plugins=TaintNodesByCondition",
    ],
    "kube-controller-manager": [
        "--controllers=namespace,root-ca-cert-publisher,ttl-after-finished",
        "--root-ca-file=tls.crt",
    ],
}


class NodeControlPlane(ControlPlane):
    """The control plane of tests/system/kubernetes, with the further options and controllers that a real node needs."""

    def _run(self, name, *arguments, **options):
        super()._run(name, *arguments, *_FURTHER_OPTIONS.get(name, []), **options)


def start(stack):
    network.set_up()
    names = [HOST, "10.96.0.1", "shiponce-publish.shiponce.svc", "shiponce-orchestrator.shiponce.svc"]
    plane = stack.enter_context(NodeControlPlane(_folder("plane"), names))
    plane.start()
    registry = stack.enter_context(Registry(_folder("registry")))
    registry.start()
    mirror = stack.enter_context(Registry(_folder("mirror"), user=""))
    mirror.start()
    s3 = stack.enter_context(s3_server(_folder("s3")))
    database = stack.enter_context(Postgres(_folder("database")))
    urls = {API_PORT: plane.url, REGISTRY_PORT: f"//{registry.address}", S3_PORT: s3["AWS_ENDPOINT_URL"]}
    urls[MIRROR_PORT] = f"//{mirror.address}"
    urls[DNS_PORT] = f"//{stack.enter_context(DnsServer()).address}"
    network.forward({DATABASE_PORT: database.port} | {port: urlsplit(url).port for port, url in urls.items()})
    _write_logins(registry, s3, database)

    stack.enter_context(machine.running(_folder("node")))
    machine.join(plane.kubeconfig("node", plane.token, f"https://{HOST}:{API_PORT}"), plane.certificate)
    _add_cluster_services(plane)
    ingress = (f"--entrypoints.web.address={INGRESS}", "--providers.kubernetesingress", "--log.level=INFO")
    offline = ("--global.checknewversion=false", "--global.sendanonymoususage=false")
    stack.enter_context(daemon(_folder("ingress"), "traefik", *ingress, *offline, env=plane.environment))
    return plane


def _folder(name):
    (RUNNING / name).mkdir()
    return RUNNING / name


def _write_logins(registry, s3, database):
    """Writes the files that docs/kubernetes.md expects an operator to have."""
    folder = _folder("operator")
    for name in ("pull.json", "push.json"):
        (folder / name).write_text(registry.auth_file.read_text().replace(registry.address, REGISTRY))
    variables = s3 | {"AWS_ENDPOINT_URL": f"http://{HOST}:{S3_PORT}"}
    for name in ("s3.env", "s3-read-only.env"):
        (folder / name).write_text("".join(f"{key}={value}\n" for key, value in variables.items()))
    for name, original in {"tls.crt": "tls.crt", "ca.crt": "tls.crt", "tls.key": "tls.key"}.items():
        (folder / name).symlink_to(RUNNING / "plane" / original)
    url = database.url().replace(f"127.0.0.1:{database.port}", f"{HOST}:{DATABASE_PORT}")
    (folder / "database-url").write_text(url)


def _add_cluster_services(plane):
    """Lets pods reach the API server and DNS, and names the ingress controller's class."""
    api = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "api", "namespace": "default", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [HOST]}],
        "ports": [{"name": "https", "port": API_PORT}],
    }
    ingress_class = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": "traefik"},
        "spec": {"controller": "traefik.io/ingress-controller"},
    }
    until(lambda: plane.names("kube-system", "serviceaccounts"))
    objects = json.dumps(api) + json.dumps(ingress_class)
    plane.run("kubectl", "create", "-f", "-", "-f", machine.FILES / "dns.yaml", input=objects)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        plane = start(stack)
        (RUNNING / "started").touch()
        policies.enforce(plane)
