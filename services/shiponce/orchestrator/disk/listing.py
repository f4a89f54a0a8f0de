"""Describes apps for ListServedApps, from their records alone."""

import heapq
from collections.abc import Mapping

from shiponce.orchestrator.app_admin import MAX_PAGE_APPS
from shiponce.orchestrator.disk.records import App, AppRecord
from shiponce.v1 import orchestrator_pb2 as pb


def served_apps(apps: Mapping[str, App], after_project_id: str) -> list[pb.ServedApp]:
    """Returns one page. Project ids are ASCII, so their order as strings is their order as bytes."""
    project_ids = heapq.nsmallest(MAX_PAGE_APPS, (each for each in apps if each > after_project_id))
    return [_describe(apps[project_id].record) for project_id in project_ids]


def _describe(record: AppRecord) -> pb.ServedApp:
    app = pb.ServedApp(project_id=record.project_id, fence=record.fence, suspended=record.suspended)
    if release := record.last_release:
        app.deployment_id, app.slug, app.url = release.deployment_id, record.slug, release.url
        app.labels.update(release.labels)
    return app
