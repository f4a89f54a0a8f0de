"""What a publish, rollback, rename or delete returns. Losing to another caller is a result, not an error."""

from dataclasses import dataclass, field
from typing import ClassVar

from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED, Deployment


@dataclass(frozen=True)
class Started:
    """The request has a deployment. It may be waiting its turn or, if the request was a repeat, be over."""

    deployment: Deployment
    # True if the caller asked to queue or replace, and was given another caller's deployment with the same inputs.
    joined: bool = False
    # False if the caller left the slug as it is, and so is content with any.
    named_slug: bool = field(default=True, compare=False, repr=False)

    started: ClassVar[bool] = True
    same_inputs: ClassVar[bool] = True

    @property
    def deployment_id(self) -> str:
        return self.deployment.id


@dataclass(frozen=True)
class AlreadyPublishing:
    """Another deployment of the app is running, so nothing was started."""

    deployment_id: str
    # False if the running deployment lacks the caller's change, which then needs a publish after it.
    same_inputs: bool
    # False if the caller left the slug as it is, and so is content with any.
    named_slug: bool = field(default=True, compare=False, repr=False)

    started: ClassVar[bool] = False


Result = Started | AlreadyPublishing


@dataclass(frozen=True)
class Outcome:
    """How a request ended, after following every replacement."""

    # The last deployment in the chain. Its state is terminal.
    deployment: Deployment
    # False if that deployment has other inputs than the caller's, so that its end says nothing about them.
    same_inputs: bool

    @property
    def succeeded(self) -> bool:
        """True only if the caller's own change took effect."""
        return self.same_inputs and self.deployment.state == DEPLOYMENT_STATE_SUCCEEDED
