"""Names a deployment's operation, also when the Publish replica that sent it is too old to say."""

from shiponce.v1 import deployment_pb2
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import Operation


def operation_of_release(request: pb.ReleaseRequest, has_had_build: bool) -> Operation.ValueType:
    if request.operation:
        return request.operation
    if has_had_build:
        return deployment_pb2.OPERATION_PUBLISH
    is_rename = request.previous_slug not in ("", request.slug)
    return deployment_pb2.OPERATION_RENAME if is_rename else deployment_pb2.OPERATION_ROLLBACK


def runs_release_step(operation: Operation.ValueType) -> bool:
    return operation in (
        deployment_pb2.OPERATION_PUBLISH,
        deployment_pb2.OPERATION_PROMOTE,
        deployment_pb2.OPERATION_PREVIEW,
    )
