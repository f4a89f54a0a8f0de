"""What the chart lets users' pods be, and reach. No traffic flows here, so the network policies are read, not tried."""

from ipaddress import ip_address, ip_network

import pytest

from shiponce.orchestrator.kubernetes.manifests import RELEASE_STEP_LABEL
from tests.system.kubernetes.conftest import APPS, BUILDS, SYSTEM

CONTAINER = {"name": "c", "image": "i"}
FOLDER = {"name": "folder", "hostPath": {"path": "/folder"}}
PRIVILEGED = {"name": "p", "image": "i", "securityContext": {"privileged": True}}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, '"suspend": true'),
        ({"hostUsers": None}, "UserNamespacesSupport"),  # As an API server without that feature leaves it.
        ({"volumes": [FOLDER]}, "may not"),
        ({"initContainers": [PRIVILEGED]}, "may not"),
        ({"containers": [{**CONTAINER, "ports": [{"containerPort": 1, "hostPort": 1}]}]}, "may not"),
    ],
)
def test_a_build_is_admitted_only_in_a_user_namespace_and_with_nothing_of_its_node(installation, change, words):
    pod = {"hostUsers": False, "restartPolicy": "Never", "containers": [CONTAINER]} | change
    job = {"metadata": {"name": "a"}, "spec": {"suspend": True, "template": {"spec": pod}}}
    url = f"apis/batch/v1/namespaces/{BUILDS}/jobs?dryRun=All&pretty=true"
    response = installation.plane.http.post(url, json=job)
    assert response.is_success == (not change) and words in response.text


@pytest.mark.parametrize("change", [{}, {"backoffLimit": 1}, {"suspend": False}])
def test_a_release_step_is_admitted_only_if_it_cannot_run_twice(installation, change):
    pod = {"restartPolicy": "Never", "containers": [CONTAINER]}
    spec = {"suspend": True, "backoffLimit": 0, "template": {"spec": pod}} | change
    job = {"metadata": {"name": "a", "labels": {RELEASE_STEP_LABEL: "true"}}, "spec": spec}
    response = installation.plane.http.post(f"apis/batch/v1/namespaces/{APPS}/jobs?dryRun=All", json=job)
    assert (response.is_success, "never be retried" in response.text) == (not change, bool(change))


def selects(selector, labels):
    assert all(rule["operator"] == "NotIn" for rule in selector.get("matchExpressions", []))
    excluded = any(labels.get(rule["key"]) in rule["values"] for rule in selector.get("matchExpressions", []))
    return selector.get("matchLabels", {}).items() <= labels.items() and not excluded


def allows(plane, direction, own, other, port):
    """Each end is a namespace, a pod's labels and an address. One outside the cluster has no namespace."""

    def is_peer(peer):
        if block := peer.get("ipBlock"):
            inside = [ip_address(other[2]) in ip_network(each) for each in (block["cidr"], *block.get("except", []))]
            return inside[0] and not any(inside[1:])
        namespaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": own[0]}})
        in_namespace = other[0] and selects(namespaces, {"kubernetes.io/metadata.name": other[0]})
        return in_namespace and selects(peer.get("podSelector", {}), other[1])

    policies = [each["spec"] for each in plane.list(own[0], "networkpolicies")] if own[0] else []
    policies = [p for p in policies if direction.title() in p["policyTypes"] and selects(p["podSelector"], own[1])]
    peers = "from" if direction == "ingress" else "to"
    return not policies or any(
        (peers not in rule or any(map(is_peer, rule[peers])))
        and ("ports" not in rule or port in [each["port"] for each in rule["ports"]])
        for policy in policies
        for rule in policy.get(direction, [])
    )


def test_the_network_policies_keep_users_pods_from_the_services_and_each_other(installation):
    plane = installation.plane
    publish, orchestrator = (
        (SYSTEM, installation.node.pod_of(f"shiponce-{role}-").metadata["labels"], "10.0.0.1")
        for role in ("publish", "orchestrator")
    )
    app, build, ingress, dns, backend = (
        (name, {}, "10.0.0.2") for name in (APPS, BUILDS, "ingress", "kube-system", "x")
    )
    public, link_local, private = ((None, {}, address) for address in ("203.0.113.1", "169.254.0.1", "fd00::1"))

    def flows(source, target, port):
        return allows(plane, "egress", source, target, port) and allows(plane, "ingress", target, source, port)

    assert flows(ingress, app, 8080) and flows(backend, publish, 7411) and flows(publish, orchestrator, "grpc")
    assert flows(backend, orchestrator, "metrics") and not flows(backend, orchestrator, "grpc")
    assert flows((None, {}, "10.9.0.7"), app, 3000) and not flows((None, {}, "10.9.1.7"), app, 3000)
    assert flows(orchestrator, app, 8080) and not flows(publish, app, 8080)
    assert not flows(("x", *orchestrator[1:]), app, 8080) and not allows(plane, "ingress", app, app, 8080)
    assert not flows(backend, app, 8080) and not flows(ingress, build, 8080)
    for user in (app, build):
        assert flows(user, public, 443) and flows(user, dns, 53)
        assert not any(allows(plane, "egress", user, to, 443) for to in (publish, app, dns, link_local, private))
        # Their own policies hold too, for a cluster whose pods have public addresses.
        assert not any(allows(plane, "ingress", to, user, "grpc") for to in (publish, orchestrator))
