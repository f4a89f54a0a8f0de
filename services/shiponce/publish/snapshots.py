"""Looks up one app or one deployment, as it is at this moment."""

from shiponce.publish.messages import to_app, to_deployment
from shiponce.publish.store import reads
from shiponce.publish.store.database import Database
from shiponce.rpc.errors import Refusal, not_found
from shiponce.v1.deployment_pb2 import Deployment
from shiponce.v1.publish_pb2 import App


async def find_deployment(database: Database, deployment_id: str) -> Deployment | None:
    row = await database.first_row(reads.DEPLOYMENT, deployment_id=deployment_id)
    return to_deployment(row) if row else None


async def get_deployment(database: Database, deployment_id: str) -> Deployment:
    deployment = await find_deployment(database, deployment_id)
    if deployment is None:
        raise no_such_deployment(deployment_id)
    return deployment


async def get_app(database: Database, project_id: str) -> App:
    row = await database.first_row(reads.APP, project_id=project_id)
    if row is None:
        raise no_such_app(project_id)
    return to_app(row)


def no_such_app(project_id: str) -> Refusal:
    return not_found(f"There is no app with project_id {project_id}. Check the id, or publish it first.")


def no_such_deployment(deployment_id: str) -> Refusal:
    return not_found(f"There is no deployment {deployment_id}. Check the id, or list the app's deployments.")
