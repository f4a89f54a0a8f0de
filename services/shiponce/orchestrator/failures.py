"""The exceptions that fail a build, release or removal. The class says whether the app or the platform is at fault."""

from shiponce.v1 import deployment_pb2
from shiponce.v1.deployment_pb2 import FailureKind


class Failed(Exception):
    """Ends the work as failed. Raise a subclass, with a message that says what happened and what to do next."""

    kind: FailureKind.ValueType = deployment_pb2.FAILURE_KIND_PLATFORM


class BuildFailed(Failed):
    """The source cannot be built."""

    kind = deployment_pb2.FAILURE_KIND_BUILD


class Unhealthy(Failed):
    """The app was built, but does not run."""

    kind = deployment_pb2.FAILURE_KIND_UNHEALTHY


class PlatformFailed(Failed):
    """The platform failed and the app is not at fault, so the same source may succeed on another attempt."""


class ReleaseLost(PlatformFailed):
    """The artifact is gone for good. Publish stops offering a rollback to it, so never raise this for an outage."""

    def __init__(
        self, message: str = "This release is lost: its files are gone from the platform. Publish its source again."
    ) -> None:
        super().__init__(message)


class ReleaseStepFailed(Unhealthy):
    """The app's release step ran to its end, and reported a failure."""


class ReleaseStepCutOff(PlatformFailed):
    """The app's release step began and did not end, so a person must check the data before it runs again."""


class ReleaseStepTimedOut(ReleaseStepCutOff):
    """The release step was cut off by its deadline, which is the app's own fault."""

    kind = deployment_pb2.FAILURE_KIND_UNHEALTHY


class LimitExceeded(Failed):
    """A build or an app used more than it may. That is its own fault, even if the disk is short of room."""


class BuildLimitExceeded(LimitExceeded, BuildFailed):
    """A build exceeded one of its limits."""


class AppLimitExceeded(LimitExceeded, Unhealthy):
    """A new release exceeded one of its limits before it was healthy."""


class SlugInUse(PlatformFailed):
    """Another app is served under the slug, which Publish's database may not know after a restore."""

    def __init__(self, slug: str) -> None:
        super().__init__(f"Another app is being served as {slug}. Choose another slug, or delete that app.")


class DomainInUse(PlatformFailed):
    """Another app is served at the host, which Publish's database may not know after a restore."""

    def __init__(self, host: str) -> None:
        super().__init__(f"Another app is being served at {host}. Remove the domain from that app, or delete it.")
