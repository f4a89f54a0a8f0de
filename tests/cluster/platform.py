"""The installed product, as its callers, its visitors and its operator see it."""

import base64
from dataclasses import dataclass

import httpx2

from shiponce.client import Client, Tls
from shiponce.v1.deployment_pb2 import Deployment, DeploymentState, FailureKind
from tests.cluster.cache import RUNNING
from tests.cluster.network import INGRESS
from tests.support.sources import write
from tests.system.kubernetes.control_plane import Administrator

SYSTEM, APPS, BUILDS = "shiponce", "shiponce-apps", "shiponce-builds"
PUBLISH = "shiponce-publish.shiponce.svc:7411"
PATIENCE = 900  # In seconds. It only turns a hang into a failure.


@dataclass
class Ended:
    """A deployment that has ended, and its log."""

    deployment: Deployment
    log: list[str]

    @property
    def outcome(self):
        """SUCCEEDED, CANCELLED, or the kind of failure: BUILD, UNHEALTHY or PLATFORM."""
        if self.deployment.HasField("failure"):
            return FailureKind.Name(self.deployment.failure.kind).removeprefix("FAILURE_KIND_")
        return DeploymentState.Name(self.deployment.state).removeprefix("DEPLOYMENT_STATE_")

    @property
    def message(self):
        return self.deployment.failure.message


class Platform:
    """Reaches the installed chart through the SDK, the ingress controller and the API server."""

    def __init__(self, folders):
        self._folders = folders
        self.api = Administrator(RUNNING / "plane")
        token = base64.b64decode(self.api.call("GET", SYSTEM, "secrets/shiponce")["data"]["TOKEN"]).decode()
        self.client = Client(PUBLISH, token=token, tls=Tls(self.api.certificate), retry_seconds=PATIENCE)

    def upload(self, files):
        return self.client.upload(write(self._folders.mktemp("source"), files))

    def publish(self, project, files, **options):
        """Publishes a source that is given as {name: content}, and waits for the end."""
        return self.ended(self.client.publish(project, self.upload(files), default_slug=project, **options))

    def ended(self, result):
        log = []
        for event in self.client.watch(result.deployment_id, timeout=PATIENCE):
            print(event.time.ToDatetime().time(), event.log_line.text or event.state_change)
            if event.HasField("log_line"):
                log.append(event.log_line.text)
        return Ended(self.client.get_deployment(result.deployment_id), log)

    def get(self, slug, path="/"):
        """Asks the ingress controller for a page, once."""
        return self.get_host(f"{slug}.localhost", path)

    def get_host(self, host, path="/"):
        headers = {"Host": host}
        return httpx2.get(f"http://{INGRESS}{path}", headers=headers, timeout=120, trust_env=False, verify=False)

    def objects(self, namespace, kind, project):
        """The project's Jobs, Deployments or pods."""
        found = self.api.list(namespace, kind)
        return [each for each in found if each["metadata"].get("annotations", {}).get("shiponce/project") == project]

    def service_pods(self, role):
        """The ready pods of `publish` or `orchestrator`."""
        pods = self.api.list(SYSTEM, "pods", **{"app.kubernetes.io/component": role})
        return [pod for pod in pods if is_ready(pod)]


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
