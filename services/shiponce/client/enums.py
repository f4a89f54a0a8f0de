"""The contract's enums as short names. A value from a newer server is "unknown"."""

from google.protobuf.descriptor import EnumDescriptor

from shiponce.v1 import deployment_pb2 as pb


def state_name(state: int) -> str:
    """Such as "building"."""
    return _name(pb.DeploymentState.DESCRIPTOR, "DEPLOYMENT_STATE_", state)


def operation_name(operation: int) -> str:
    """Such as "rollback"."""
    return _name(pb.Operation.DESCRIPTOR, "OPERATION_", operation)


def failure_name(kind: int) -> str:
    """Such as "platform"."""
    return _name(pb.FailureKind.DESCRIPTOR, "FAILURE_KIND_", kind)


def _name(enum: EnumDescriptor, prefix: str, number: int) -> str:
    known = enum.values_by_number.get(number)
    return known.name.removeprefix(prefix).lower() if known else "unknown"
