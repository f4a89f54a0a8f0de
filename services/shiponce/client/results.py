"""What an upload, a call that starts a deployment, or a rekey returns.

Finding another deployment running is a result, not an error.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED, OPERATION_UNSPECIFIED, Deployment, Operation, Source


@dataclass(frozen=True)
class Upload:
    """A stored archive."""

    source: Source  # Pass this to `publish`.
    # A hash of the files that it unpacks to. It is empty if the service could not read the archive, or is too old to.
    tree_digest: str = ""
    # Each names a file that the folder's pages need, but that .gitignore left out. The SDK logs them too.
    warnings: tuple[str, ...] = ()


def same_files(one: Upload | Deployment, other: Upload | Deployment) -> bool:
    """Whether the two have the same source, or archives that unpack to the same files."""
    return one.source == other.source or (one.tree_digest != "" and one.tree_digest == other.tree_digest)


@dataclass(frozen=True)
class Started:
    """The request has a deployment. It may still be queued or, if the request was a repeat, it may have ended."""

    deployment: Deployment
    # True if the caller asked to queue or replace, and was given another caller's deployment with the same inputs.
    joined: bool = False
    # False if the caller asked for no slug. `follow` then accepts a replacement that has a different one.
    named_slug: bool = field(default=True, compare=False, repr=False)
    # False if the caller asked to keep the labels. `follow` then accepts a replacement that has different ones.
    named_labels: bool = field(default=True, compare=False, repr=False)
    # For a rollback, the names of the variables in which its release differs from the app as it is now. For a promote,
    # those that the preview's build did not get, or got with another value.
    changed_variables: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # For a promote, true if another release has gone live since the preview was asked for.
    published_since: bool = field(default=False, compare=False, repr=False)
    # The operation that the caller asked for.
    asked: Operation.ValueType = field(default=OPERATION_UNSPECIFIED, compare=False, repr=False)

    started: ClassVar[bool] = True
    same_inputs: ClassVar[bool] = True

    @property
    def deployment_id(self) -> str:
        return self.deployment.id


@dataclass(frozen=True)
class AlreadyPublishing:
    """Another deployment of the app is running, so nothing was started."""

    deployment_id: str
    # False if the running deployment does not include the caller's change. The caller must send it again afterwards.
    same_inputs: bool
    # False if the caller asked for no slug. `follow` then accepts a replacement that has a different one.
    named_slug: bool = field(default=True, compare=False, repr=False)
    # False if the caller asked to keep the labels. `follow` then accepts a replacement that has different ones.
    named_labels: bool = field(default=True, compare=False, repr=False)
    # The operation that the caller asked for, which may differ from that of the running deployment.
    asked: Operation.ValueType = field(default=OPERATION_UNSPECIFIED, compare=False, repr=False)

    started: ClassVar[bool] = False


Result = Started | AlreadyPublishing


@dataclass(frozen=True)
class Outcome:
    """How a request ended, after following every replacement."""

    # The request's deployment or, if that was replaced, the last replacement. Its state is terminal.
    deployment: Deployment
    # False if that deployment's inputs differ from the caller's. Its state then says nothing about the caller's change.
    same_inputs: bool
    # The operation that the caller asked for. If `same_inputs` is false, the deployment's may differ.
    asked: Operation.ValueType = field(default=OPERATION_UNSPECIFIED, compare=False, repr=False)

    @property
    def succeeded(self) -> bool:
        """True only if the caller's own change took effect. A preview is then served, but is not live."""
        return self.same_inputs and self.deployment.state == DEPLOYMENT_STATE_SUCCEEDED


@dataclass(frozen=True)
class Rekeyed:
    """What `rekey` has done. If no project is unreadable, no stored variable needs an older key any more."""

    reencrypted: int  # How many sets of variables it has encrypted again.
    unreadable_project_ids: tuple[str, ...]  # These have variables that none of the service's keys can decrypt.
    tokens_expire_time: datetime  # By then, every project token that an older key signed has expired.
