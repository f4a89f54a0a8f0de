"""Short names for the contract's enum values. A value that only a newer server knows is named "unknown"."""

from collections.abc import Mapping
from typing import TypeVar

from google.protobuf.descriptor import EnumDescriptor

from shiponce.client.errors import invalid_argument
from shiponce.v1 import deployment_pb2 as pb
from shiponce.v1 import domains_pb2

T = TypeVar("T")


def state_name(state: int) -> str:
    """Returns the name of a `DeploymentState`, such as "building"."""
    return _name(pb.DeploymentState.DESCRIPTOR, "DEPLOYMENT_STATE_", state)


def operation_name(operation: int) -> str:
    """Returns the name of an `Operation`, such as "rollback"."""
    return _name(pb.Operation.DESCRIPTOR, "OPERATION_", operation)


def failure_name(kind: int) -> str:
    """Returns the name of a `FailureKind`, such as "platform"."""
    return _name(pb.FailureKind.DESCRIPTOR, "FAILURE_KIND_", kind)


def domain_state_name(state: int) -> str:
    """Returns the name of a `DomainState`, such as "active"."""
    return _name(domains_pb2.DomainState.DESCRIPTOR, "DOMAIN_STATE_", state)


def certificate_state_name(state: int) -> str:
    """Returns the name of a `CertificateState`, such as "issued"."""
    return _name(domains_pb2.CertificateState.DESCRIPTOR, "CERTIFICATE_STATE_", state) if state else "unknown"


def _name(enum: EnumDescriptor, prefix: str, number: int) -> str:
    value = enum.values_by_number.get(number)
    return value.name.removeprefix(prefix).lower() if value else "unknown"


def enum_value(field: str, name: str, values_by_name: Mapping[str, T]) -> T:
    """Returns the value for the name that a caller gave, or raises InvalidArgument."""
    if name not in values_by_name:
        raise invalid_argument(field, f"{field} must be one of {', '.join(values_by_name)}, but is {name!r}.")
    return values_by_name[name]
