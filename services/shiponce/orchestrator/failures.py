"""How work fails, and whose fault that is."""

from shiponce.v1 import deployment_pb2
from shiponce.v1.deployment_pb2 import FailureKind


class Failed(Exception):
    """Ends the work. Raise a subclass, with a message that says what happened and what to do next."""

    kind: FailureKind.ValueType = deployment_pb2.FAILURE_KIND_PLATFORM


class BuildFailed(Failed):
    """The source cannot be built."""

    kind = deployment_pb2.FAILURE_KIND_BUILD


class Unhealthy(Failed):
    """The app was built, but does not run."""

    kind = deployment_pb2.FAILURE_KIND_UNHEALTHY


class PlatformFailed(Failed):
    """Not the app's fault: the same source may work next time."""
