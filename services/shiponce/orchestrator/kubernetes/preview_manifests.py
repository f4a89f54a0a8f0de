"""Builds the Kubernetes objects of a preview. This module does no I/O.

Every answer of a preview must tell search engines to stay away, and an Ingress has no standard way to add a header. So
a preview's pod has a proxy beside the app, and the preview's Service leads to that proxy.
"""

import json

from shiponce.orchestrator.kubernetes import app_manifests, health
from shiponce.orchestrator.kubernetes.manifests import Object, owner_reference
from shiponce.orchestrator.kubernetes.pod_status import NOINDEX_PROXY
from shiponce.orchestrator.kubernetes.record import Artifact
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.orchestrator_pb2 import ReleaseRequest

_PROXY_PORT = 17480
_NOINDEX = {"X-Robots-Tag": ["noindex, nofollow"]}


def deployment(
    request: ReleaseRequest,
    name: str,
    artifact: Artifact,
    settings: OrchestratorSettings,
    kubernetes_settings: KubernetesSettings,
) -> Object:
    """Returns the Deployment that a release of this artifact would have, but with one pod, which has the proxy."""
    body = app_manifests.release_deployment(request, name, artifact, settings, kubernetes_settings)
    app_port = app_manifests.port_of(artifact)
    arguments = ["/bin/sh", "-c", 'echo "$CONFIG" > /tmp/caddy.json && exec caddy run --config /tmp/caddy.json']
    proxy = app_manifests.caddy_container(NOINDEX_PROXY, arguments, _proxy_port(app_port), kubernetes_settings)
    proxy["env"].append({"name": "CONFIG", "value": json.dumps(_proxy_configuration(app_port))})
    # This makes it a sidecar, which Kubernetes starts before the app, and stops after it.
    body["spec"]["template"]["spec"]["initContainers"] = [proxy | {"restartPolicy": "Always"}]
    body["spec"]["replicas"] = 1
    return body


def service(its_deployment: Object) -> Object:
    """Returns the preview's Service. The Deployment owns it, so the orchestrator needs no right to delete Services."""
    metadata, spec = its_deployment["metadata"], its_deployment["spec"]
    port = {"name": app_manifests.PORT_NAME, "port": 80, "targetPort": _proxy_port(health.port_of(spec["template"]))}
    labels, owners = spec["selector"]["matchLabels"], [owner_reference(its_deployment)]
    return {
        "metadata": {"name": metadata["name"], "labels": labels, "ownerReferences": owners},
        "spec": {"selector": labels, "ports": [port]},
    }


def _proxy_port(app_port: int) -> int:
    return _PROXY_PORT + 1 if app_port == _PROXY_PORT else _PROXY_PORT


def _proxy_configuration(app_port: int) -> Object:
    """Returns Caddy's configuration. Apart from the header, the app's requests and answers pass as they are."""
    proxy = {
        "handler": "reverse_proxy",
        # This is the pod's address. The app may listen only there, and must not take its visitors for local ones.
        "upstreams": [{"dial": f"[{{http.request.local.host}}]:{app_port}"}],
        "transport": {"protocol": "http", "compression": False},
        "flush_interval": -1,
        "headers": {"response": {"set": _NOINDEX}},
    }
    server = {
        "listen": [f":{_proxy_port(app_port)}"],
        "automatic_https": {"disable": True},
        # The ingress controller decides which forwarded headers reach an app, as it does for a live one.
        "trusted_proxies": {"source": "static", "ranges": ["0.0.0.0/0", "::/0"]},
        "routes": [{"handle": [proxy]}],
        "errors": {"routes": [{"handle": [{"handler": "static_response", "status_code": 502, "headers": _NOINDEX}]}]},
    }
    return {
        "admin": {"disabled": True, "config": {"persist": False}},
        # Caddy's log of a failed request has that request's address and headers, which may hold secrets.
        "logging": {"logs": {"default": {"exclude": ["http"]}}},
        "apps": {"http": {"servers": {"preview": server}}},
    }
