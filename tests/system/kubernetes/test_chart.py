"""The chart, as installed on a real control plane under `restricted` pod security."""

import pytest
import yaml

from tests.support.programs import execute_sql
from tests.system.kubernetes.conftest import APPS, BUILDS, CHART, SYSTEM


def rendered(installation, *options, **more):
    return installation.plane.run(
        "helm", "template", "shiponce", CHART, "-n", SYSTEM, "-f", installation.values, *options, **more
    )


def test_installing_migrates_and_starts_two_replicas_of_each(installation):
    assert execute_sql(installation.database_url, "SELECT FROM shiponce.alembic_version")
    assert [each["status"]["readyReplicas"] for each in installation.plane.list(SYSTEM, "deployments")] == [2, 2]


def test_it_lints_and_upgrades(installation):
    plane = installation.plane
    plane.run("helm", "lint", "--strict", CHART, "-f", installation.values)
    plane.run("helm", "upgrade", "shiponce", CHART, "-n", SYSTEM, "-f", installation.values, "--set=builds.max=20")
    assert plane.call("GET", BUILDS, "resourcequotas/builds")["spec"]["hard"] == {"pods": "20"}


@pytest.mark.parametrize(
    ("values", "probe"), [("tls.secret=tls", "exec"), ("tls.secret=,tls.allowPlaintext=true", "grpc")]
)
def test_every_object_passes_a_strict_dry_run(installation, values, probe):
    egress = '--set-json=builds.egress=[{"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}]}]'
    more = "images.pullSecret=pull,apps.quota.pods=500,ingress.issuer.name=acme,publish.env.SHIPONCE_MAX_PREVIEWS=3"
    text = rendered(installation, f"--set={values},{more}", egress).stdout
    strictly = ("--dry-run=server", "--validate=strict", "--server-side", "--force-conflicts", "--field-manager=helm")
    installation.plane.run("kubectl", "apply", *strictly, "--warnings-as-errors", "-f", "-", input=text)
    pods = [each["spec"]["template"]["spec"] for each in yaml.safe_load_all(text) if each["kind"] == "Deployment"]
    assert [probe in pod["containers"][0]["readinessProbe"] for pod in pods] == [True, True]
    variables = {each["name"]: each.get("value") for pod in pods for each in pod["containers"][0]["env"]}
    assert (variables["SHIPONCE_KUBERNETES_CERTIFICATE_ISSUER"], variables["SHIPONCE_MAX_PREVIEWS"]) == ("acme", "3")
    assert 'hard: {"pods":500}' in text


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("tls.secret=", "allowPlaintext"),
        ("apps.domian=a", "domian"),
        (f"apps.namespace={SYSTEM}", "differ"),
        ("sourceStore.url=file:///sources", "s3://"),
        ("ingress.issuer.kind=Cluster", "ClusterIssuer"),
        ("sourceStore.secret=", "sourceStore.secret"),
    ],
)
def test_a_wrong_value_is_named(installation, value, words):
    done = rendered(installation, f"--set={value}", check=False)
    assert done.returncode and words in done.stderr


@pytest.mark.parametrize(
    ("namespace", "verb", "resource", "allowed"),
    [
        (APPS, "update", "services", True),
        (APPS, "delete", "services", False),
        (APPS, "list", "secrets", False),
        (BUILDS, "get", "secrets", False),
        (BUILDS, "get", "secrets/s3", False),
        (BUILDS, "get", "secrets/push", True),
        (SYSTEM, "get", "secrets", False),
        (SYSTEM, "create", "jobs", False),
    ],
)
def test_the_orchestrator_has_few_rights(installation, namespace, verb, resource, allowed):
    account = f"--as=system:serviceaccount:{SYSTEM}:shiponce-orchestrator"
    answer = installation.plane.run("kubectl", "auth", "can-i", verb, resource, "-n", namespace, account, check=False)
    assert answer.stdout.strip() == ("yes" if allowed else "no")
