"""What apps and builds can reach, under the chart's policies as tests/cluster/policies.py enforces them."""

from contextlib import contextmanager

from shiponce.orchestrator.kubernetes.record import app_name
from tests.cluster import apps
from tests.cluster.network import DATABASE_PORT, HOST, NODE, REGISTRY
from tests.cluster.platform import APPS, SYSTEM
from tests.support.waiting import until


@contextmanager
def everything_allowed(platform, namespace):
    spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{}], "egress": [{}]}
    platform.api.call("POST", namespace, "networkpolicies", {"metadata": {"name": "open"}, "spec": spec})
    try:
        yield
    finally:
        platform.api.call("DELETE", namespace, "networkpolicies/open")


def test_apps_and_builds_reach_neither_the_services_nor_another_app(platform, new_project):
    project, neighbour = new_project(), new_project()
    assert platform.publish(neighbour, apps.site("next door")).outcome == "SUCCEEDED"
    (pod,) = platform.objects(APPS, "pods", neighbour)
    service = platform.api.call("GET", APPS, f"services/{app_name(neighbour)}")["spec"]
    publish, orchestrator = (platform.service_pods(role)[0]["status"]["podIP"] for role in ("publish", "orchestrator"))
    ours = {f"{publish}:7411", f"{publish}:9090", f"{orchestrator}:7412", f"{orchestrator}:9090"}
    others = {
        f"{pod['status']['podIP']}:{pod['spec']['containers'][0]['ports'][0]['containerPort']}",
        f"{service['clusterIP']}:80",
        f"{HOST}:{DATABASE_PORT}",
        f"{NODE}:10250",  # The kubelet.
        "10.96.0.1:443",  # The API server.
        REGISTRY,
    }
    addresses = sorted(ours | others)

    ended = platform.publish(project, apps.server("here", build=f"python3 server.py {' '.join(addresses)}"))
    assert ended.outcome == "SUCCEEDED"
    assert f"reached: {REGISTRY}" in ended.log  # The values open this one to builds.

    def reached():
        answer = platform.get(project, f"/reach?{','.join(addresses)}").raise_for_status().text
        return set(answer.split(",")) - {""}

    assert reached() == set()
    assert platform.get(project, "/resolve?kubernetes.default.svc.cluster.local").text == "10.96.0.1"

    # Every address answers once the policies allow it, so the policies are what blocked it.
    with everything_allowed(platform, APPS):
        until(lambda: reached() == others, timeout=120)  # The services' own policies still keep apps out.
        with everything_allowed(platform, SYSTEM):
            until(lambda: reached() == ours | others, timeout=120)
