"""Short names for the contract's enum values. A value that only a newer server knows is named "unknown"."""

from google.protobuf.descriptor import EnumDescriptor

from shiponce.v1 import deployment_pb2 as pb


def state_name(state: int) -> str:
    """Returns the name of a `DeploymentState`, such as "building"."""
    return _name(pb.DeploymentState.DESCRIPTOR, "DEPLOYMENT_STATE_", state)


def operation_name(operation: int) -> str:
    """Returns the name of an `Operation`, such as "rollback"."""
    return _name(pb.Operation.DESCRIPTOR, "OPERATION_", operation)


def failure_name(kind: int) -> str:
    """Returns the name of a `FailureKind`, such as "platform"."""
    return _name(pb.FailureKind.DESCRIPTOR, "FAILURE_KIND_", kind)


def _name(enum: EnumDescriptor, prefix: str, number: int) -> str:
    value = enum.values_by_number.get(number)
    return value.name.removeprefix(prefix).lower() if value else "unknown"
