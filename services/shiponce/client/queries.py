"""Operations that change nothing."""

from collections.abc import Generator
from typing import Any

from shiponce.client.steps import Emit, Items, Step, Steps, call
from shiponce.client.target import Target
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import Deployment, Variable


def get_app(target: Target, project_id: str) -> Steps[pb.App]:
    """Which deployment of the app is live, and which are running and waiting."""
    response: pb.GetAppResponse = yield from call(target, "GetApp", pb.GetAppRequest(project_id=project_id))
    return response.app


def get_deployment(target: Target, deployment_id: str) -> Steps[Deployment]:
    """A snapshot of a deployment."""
    request = pb.GetDeploymentRequest(deployment_id=deployment_id)
    response: pb.GetDeploymentResponse = yield from call(target, "GetDeployment", request)
    return response.deployment


def list_apps(target: Target, *, page_size: int = 0, page_token: str = "") -> Steps[pb.ListAppsResponse]:
    """One page of apps, by project id."""
    return call(target, "ListApps", pb.ListAppsRequest(page_size=page_size, page_token=page_token))


def list_deployments(
    target: Target, project_id: str, *, page_size: int = 0, page_token: str = ""
) -> Steps[pb.ListDeploymentsResponse]:
    """One page of an app's deployments, newest first."""
    request = pb.ListDeploymentsRequest(project_id=project_id, page_size=page_size, page_token=page_token)
    return call(target, "ListDeployments", request)


def apps(target: Target) -> Items[pb.App]:
    """Yields every app by project id, fetching pages as they are needed."""
    return _pages(target, "ListApps", pb.ListAppsRequest(), "apps")


def deployments(target: Target, project_id: str) -> Items[Deployment]:
    """Yields an app's deployments, newest first, fetching pages as they are needed."""
    return _pages(target, "ListDeployments", pb.ListDeploymentsRequest(project_id=project_id), "deployments")


def list_variables(target: Target, project_id: str) -> Steps[list[Variable]]:
    """An app's variables by name, without their values."""
    response = yield from call(target, "ListVariables", pb.ListVariablesRequest(project_id=project_id))
    return list(response.variables)


def get_output(target: Target, project_id: str, *, max_lines: int = 0) -> Steps[list[str]]:
    """What the running app printed last, oldest first."""
    request = pb.GetAppOutputRequest(project_id=project_id, max_lines=max_lines)
    response = yield from call(target, "GetAppOutput", request)
    return [line.text for line in response.lines]


def _pages(
    target: Target, method: str, request: pb.ListAppsRequest | pb.ListDeploymentsRequest, field: str
) -> Generator[Step | Emit[Any], Any, None]:
    while True:
        page = yield from call(target, method, request)
        yield Emit(list(getattr(page, field)))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
