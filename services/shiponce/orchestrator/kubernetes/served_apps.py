"""Lists what the cluster knows about every app, for ListServedApps.

A Service is named after a hash of its project id, so the API server cannot list apps in order. Each page of the listing
therefore reads the metadata of all Services, and then of all Deployments, and keeps only what belongs on that page.
"""

import bisect
import json

import grpc
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.app_admin import MAX_PAGE_APPS
from shiponce.orchestrator.kubernetes import app_manifests, record_store
from shiponce.orchestrator.kubernetes.api import Object
from shiponce.orchestrator.kubernetes.attachment import Cluster
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL, DEPLOYMENT_ANNOTATION, LABELS_ANNOTATION
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord
from shiponce.rpc.errors import Refusal
from shiponce.v1.orchestrator_pb2 import ServedApp


async def list_after(cluster: Cluster, after_project_id: str) -> list[ServedApp]:
    """Returns the next page. Python orders text by code point, which is also the order of its bytes in UTF-8."""
    page: list[tuple[ServedApp, str]] = []  # Each app, with the name of its live Deployment.
    async for metadata in cluster.apps.scan(Service, record_store.SELECTOR):
        record = _record_in(metadata)
        if record.project_id > after_project_id:
            bisect.insort(page, (_served_app(cluster, record), record.live), key=lambda entry: entry[0].project_id)
            del page[MAX_PAGE_APPS:]
    if by_deployment := {live: app for app, live in page if live}:
        # A record holds no labels, and drops the live release's id after a few later deployments that fail.
        async for metadata in cluster.apps.scan(Deployment, APP_LABEL):
            if app := by_deployment.get(metadata["name"]):
                annotations = metadata.get("annotations", {})
                app.deployment_id = annotations.get(DEPLOYMENT_ANNOTATION, app.deployment_id)
                app.labels.update(json.loads(annotations.get(LABELS_ANNOTATION, "{}")))
    return [app for app, _ in page]


def _served_app(cluster: Cluster, record: ClusterAppRecord) -> ServedApp:
    app = ServedApp(project_id=record.project_id, fence=record.fence, suspended=record.is_suspended())
    if record.live:
        app.slug = record.slug
        app.url = app_manifests.url_of(record.slug, cluster.settings, cluster.kubernetes_settings)
        for deployment_id, deployment in record.deployments.items():
            release = deployment.steps.get("release")
            if release and not release.is_preview and release.outcome and release.outcome.url:
                app.deployment_id, app.url = deployment_id, release.outcome.url
    return app


def _record_in(metadata: Object) -> ClusterAppRecord:
    try:
        return record_store.record_of({"metadata": metadata})
    except (KeyError, ValueError) as error:
        # A listing without this app would tell the caller that the app is not served.
        message = f"The record on the Service {metadata['name']} cannot be read. Restore that Service from a backup."
        raise Refusal(grpc.StatusCode.DATA_LOSS, message) from error
